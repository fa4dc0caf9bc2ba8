/* Which policy each operator has. */
#pragma once

#include <keyway/autocast.h>

enum { N_TABLES = KW_AUTOCAST_MPS_PRESET + 1 };

typedef struct policies {
    kw_autocast_policy in_table[N_TABLES];
} policies;

/* What PyTorch does with the operator. NULL if no table has it. */
const policies *policies_of(const kw_op *op);

/* The table that the backend of `key` starts from. */
kw_autocast_preset table_of(kw_key key);

void policies_init(kw_scope *s);
