/* How operators carry names from their arguments to their results. */
#pragma once

#include "names.h"

typedef struct name_rule {
    const char *label;
    /* Runs before the operator, so that a clash of names leaves the arguments as they were. It need not make
     * the operator's own checks, and must survive arguments that fail them. */
    dim_names (*result_names)(kw_call *c);
} name_rule;

/* NULL if the operator has no rule. */
const name_rule *find_name_rule(const kw_op *op);
