/* What a test sets and reads in the mocks of libcuda and cuBLAS. Each exports its own as `state`. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct driver_state {
    int version, init_error;
    size_t capacity;    /* In bytes. */
    int late_error;     /* What synchronizing a stream gives. */
    bool holds_events;  /* They are not reached until somebody waits. */
    const void *fault;  /* The next launch writes these 32 bytes through its seventh argument. */
    const char *misuse; /* The first rule of the Driver API that was broken. */

    _Atomic int context_depth; /* Over all threads. */
    int retained_contexts;     /* A bit for each device. */
    _Atomic int live_events;
    int n_waits, n_peer_copies, n_pinned, n_modules, n_launches;
    int n_graphs, n_updates, n_graph_launches, n_commands; /* The last counts all work that is queued one by one. */
    size_t module_bytes;                                   /* What loading one needs of the capacity. */
    bool loaded_ptx;
    int launch_device;
    unsigned launch_groups, launch_group_size;
    const void *launch_stream, *launch_buffer, *last_pinned;
} driver_state;

typedef struct cublas_state {
    int n_products;
    const char *misuse;
    const char *type, *compute_type; /* Of the last product, as the headers name them. */
    const void *stream;
    bool sums_narrowly;
} cublas_state;

/* The mock of the driver does the work at once, or gives a copy of `data` to the graph that the stream is capturing. */
int mock_enqueue(void *handle, int (*work)(void *data), void *data, size_t bytes);
