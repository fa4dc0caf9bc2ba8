/* The CPU fallback: which operators take it, whether they may, and what it has cost. */
#pragma once

#include <keyway/plugin.h>

typedef enum fallback_policy { FALLBACK_ALLOW, FALLBACK_WARN, FALLBACK_ERROR } fallback_policy;

/* The setting under [runtime]. The loader asks too, so that it is valid with no such backend loaded. */
fallback_policy general_fallback_policy(kw_scope *s);

/* A `choose`, whose data points to the backend's policy. */
kw_choice choose_with_fallback(const kw_op *op, kw_key key, const void *policy);
