/* The Generator object, behind keyway/random.h. */
#pragma once

#include <keyway/random.h>

extern const kw_random_service aten_random_service;

void aten_provide_generators(kw_scope *s);
