/* Meta's device runtime, which counts bytes in place of allocating them. */
#pragma once

#include <keyway/meta.h>
#include <keyway/plugin.h>

extern const kw_backend meta_runtime;
extern const kw_meta_service meta_service;
