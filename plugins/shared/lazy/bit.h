/* A layer whose key, on a tensor, says that its values are f(what its memory holds), where f undoes itself. */
#pragma once

#include <keyway/plugin.h>

typedef struct lazy_bit {
    const char *layer;
    kw_tensor *(*toggle)(kw_scope *s, kw_tensor *t); /* f as a view: the same memory, with the key switched. */
    kw_tensor *(*apply)(kw_scope *s, kw_tensor *t);  /* f computed into new memory. */
    kw_key key;                                      /* Set by lazy_bit_claim. */
} lazy_bit;

void lazy_bit_claim(kw_scope *s, lazy_bit *bit);
