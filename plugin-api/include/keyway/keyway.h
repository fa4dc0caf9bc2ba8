/* Everything that a program needs to call operators. Plugins include <keyway/plugin.h>. */
#pragma once

#include <keyway/dlpack.h>
#include <keyway/graph.h>
#include <keyway/kit.h>
#include <keyway/ops.h>
#include <keyway/registry.h>
#include <keyway/runtime.h>
#include <keyway/stream.h>
#include <keyway/thread.h>
#include <keyway/usage.h>
