/* What a call does besides computing its results, as its schema and tags declare. These tags say what PyTorch's schemas
 * leave out. A list of arguments is separated by commas, and a condition holds unless one of its arguments is zero.
 *
 *     may_alias=ARGS        a result may be one of these, or a view of it
 *     also_writes=ARGS      it writes to these, where writes_if=ARGS holds
 *     random_if=ARGS        it draws random numbers where this holds; without it, `random` means always
 *     checks_indices        it fails on an index that is out of range, so even an unused call matters
 *     reads_layout          its result depends on the strides or the offset of an argument
 *     loop                  of its lists, its graph gets only the last as it is; what it returns, it may take next
 *     pure                  outside Keyway's own namespaces: its schema and these tags tell all that it does */
#pragma once

#include <keyway/graph.h>

typedef struct effects {
    uint64_t written;   /* A bit for each argument that it may write to. */
    uint64_t aliased;   /* A bit for each whose memory a result may share. */
    bool writes_within; /* A graph among its arguments writes to something. */
    bool is_random, checks_indices, reads_layout;
    bool is_unknown; /* It is another plugin's operator, and may do anything. */
} effects;

/* `args` may hold references, or be NULL; the answer then covers every call that they could stand for. */
effects effects_of(const kw_op *op, const kw_value *args);

/* Whether the same arguments always give the same results, and nothing else happens. */
static inline bool is_pure(effects e) {
    return !e.written && !e.writes_within && !e.is_random && !e.is_unknown;
}

/* NULL unless `v` is a graph. */
const kw_graph *graph_in(kw_value v);
