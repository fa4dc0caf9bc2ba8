/* What the mpi plugin asks of the library that links MPI. Every transfer works in place on host memory. */
#pragma once

#include <keyway/dtype.h>
#include <keyway/primitives.h>
#include <keyway/scope.h>

typedef enum transfer_kind { ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, BROADCAST, EXCHANGE } transfer_kind;

/* Groups are never freed. The first is that of all ranks. */
enum { MAX_GROUPS = 1024 };

typedef struct group {
    int number, rank, size;
} group;

/* Bytes of a transfer's memory that go to one rank, or come from it. */
typedef struct message {
    int peer;
    bool is_sent;
    int64_t offset, bytes;
} message;

typedef struct transfer {
    transfer_kind kind;
    char *memory;  /* For a gather or scatter, one block for each rank. */
    int64_t count; /* Of elements in a block. */
    kw_dtype dtype;
    kw_reduction reduction;
    int root;
    int64_t message_bytes; /* A longer block goes in several messages, as MPI counts in ints. */
    const group *among;
    const message *messages; /* An exchange has `count` of them. */
    int tag;
} transfer;

typedef struct requests requests;

typedef struct engine {
    const group *(*start)(kw_scope *s);
    const group *(*find)(int64_t number); /* NULL if there is none. */
    const group *(*split)(kw_scope *s, const group *whole, int color);
    requests *(*begin)(kw_scope *s, const transfer *what);

    /* Frees the requests. After a failure, MPI may go on using the memory. */
    void (*finish)(kw_scope *s, requests *pending, int64_t timeout_seconds);
} engine;

KW_API const engine kw_mpi_engine;
