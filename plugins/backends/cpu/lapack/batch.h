/* Calls a LAPACK routine on each matrix of a batch. The threads share out the matrices. */
#pragma once

#include "stage.h"

enum { LAPACK_OPERANDS = 4 };

/* One matrix's call. The integers are here as Fortran takes everything by address. */
typedef struct lapack_call {
    const kw_call *c;
    void *routine;
    kw_dtype dtype;
    void *at[LAPACK_OPERANDS]; /* This matrix's part of each operand. */
    int m, n, k;               /* The first operand's rows and columns, and the fewer of the two. */
    void *work, *real_work, *integer_work;
    int n_work; /* In each of those. It is ample for every routine. */
    int info;
} lapack_call;

/* Passes the addresses, and then the length 1 for each that is a letter. */
void lapack_invoke(const lapack_call *call, const void *const *addresses, int n);

#define LAPACK(call, ...) lapack_invoke(call, (const void *[]){__VA_ARGS__}, KW_COUNT(((const void *[]){__VA_ARGS__})))

typedef struct lapack_job {
    const char *real_name, *complex_name; /* Without the letter of the dtype. */
    void (*serve)(lapack_call *call);
    bool needs_work;

    /* Dense, with one batch, and column-major where they are matrices. The first is one. Others may be NULL. */
    const kw_tensor *operands[LAPACK_OPERANDS];
    const kw_tensor *info; /* Gets each call's, or is NULL. */
    const char *failure;   /* What an `info` above 0 means, or NULL if that is no error. */
} lapack_job;

void lapack_run(kw_call *c, const lapack_job *job);

/* A column-major copy of matrices, broadcast to the batch of `like`. */
const kw_tensor *lapack_copy(kw_scope *s, const kw_tensor *matrices, const kw_tensor *like);
