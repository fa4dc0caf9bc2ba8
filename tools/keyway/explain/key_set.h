/* The key set of a call that a command line describes, and where each key came from. */
#pragma once

#include "report.h"

#include <keyway/op.h>

/* Applies --keys, --arg, --guard, --include and --exclude. Adds {"key", "change", "by"} to `changes` for each
 * key that one of them, or a default, puts in or takes out. */
kw_keyset derive_key_set(kw_scope *s, const invocation *line, const kw_op *op, json_t *changes);
