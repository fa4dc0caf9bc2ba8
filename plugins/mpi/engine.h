/* What the mpi plugin asks of the library that links MPI. Every transfer works in place on host memory. */
#pragma once

#include <keyway/dtype.h>
#include <keyway/primitives.h>
#include <keyway/scope.h>

typedef enum transfer_kind { ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, BROADCAST } transfer_kind;

typedef struct transfer {
    transfer_kind kind;
    char *memory;  /* For a gather or scatter, one block for each rank. */
    int64_t count; /* Of elements in a block. */
    kw_dtype dtype;
    kw_reduction reduction;
    int root;
    int64_t message_bytes; /* A longer block goes in several messages, as MPI counts in ints. */
} transfer;

typedef struct requests requests;

typedef struct engine {
    void (*start)(kw_scope *s, int *rank, int *size);
    requests *(*begin)(kw_scope *s, const transfer *what);

    /* Frees the requests. After a failure, MPI may go on using the memory. */
    void (*finish)(kw_scope *s, requests *pending, int64_t timeout_seconds);
} engine;

KW_API const engine kw_mpi_engine;
