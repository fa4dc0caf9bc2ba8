/* Seeded sparse tensors, each with the dense tensor that it stands for. */
#pragma once

#include <keyway/random.h>
#include <support.h>

typedef enum form { COALESCED, DUPLICATED, HYBRID, CSR, N_FORMS } form;

/* In float64, with about two thirds of its elements zero. */
static inline kw_tensor *mostly_zeros(kw_ints sizes) {
    kw_tensor *numbers = kw_to(s, kw_randn(s, sizes), KW_FLOAT64);
    return kw_mul(s, numbers, kw_lt_scalar(s, kw_rand(s, sizes), kw_float(0.35)));
}

static inline kw_tensor *in_form(kw_tensor *dense, form shape) {
    if (shape == CSR) return kw_to_sparse_csr(s, dense);
    if (shape == HYBRID) return kw_to_sparse_sparse_dim(s, dense, 1);
    kw_tensor *t = kw_to_sparse(s, dense);
    if (shape == COALESCED) return t;
    /* Each value v as 3v and -2v, the second run backwards. */
    kw_tensor *indices = kw_indices(s, t), *values = kw_values_of(s, t);
    kw_tensor *more = kw_mul_scalar(s, kw_flip(s, values, KW_INTS(0)), kw_int(-2));
    values = kw_cat(s, KW_TENSORS(kw_mul_scalar(s, values, kw_int(3)), more));
    indices = kw_cat_ex(s, KW_TENSORS(indices, kw_flip(s, indices, KW_INTS(1))), 1);
    return kw_sparse_coo_tensor(s, indices, values, kw_sizes(dense));
}
