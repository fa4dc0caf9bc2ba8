#include "bit.h"

#include "route.h"

#include <keyway/private/library.h>
#include <keyway/shapes.h>

/* A tensor with the bit, and the plain one that takes its place in a call. */
typedef struct stand_in {
    kw_tensor *lazy, *plain;
    bool written;
    struct stand_in *next;
} stand_in;

typedef struct resolver {
    const lazy_bit *bit;
    stand_in *stand_ins;
    bool written; /* The argument being resolved is. */
} resolver;

/* A tensor given twice gets one stand-in, so that the operator still sees one tensor. */
static kw_tensor *resolve(kw_scope *s, kw_tensor *t, void *data) {
    resolver *r = data;
    if (!t || !kw_keyset_has(t->keys, r->bit->key)) return t;
    stand_in *found = r->stand_ins;
    while (found && found->lazy != t) found = found->next;
    if (!found) {
        found = kw_alloc(s, 1, sizeof *found);
        if (!found) return t;
        *found = (stand_in){t, r->bit->apply(s, r->bit->toggle(s, t)), .next = r->stand_ins};
        r->stand_ins = found;
    }
    found->written |= r->written;
    return found->plain;
}

/* Writing `lazy` back would undo what the call wrote to another tensor in the same memory. */
static void check_sole_writer(kw_call *c, const kw_tensor *lazy) {
    kw_scope *s = kw_call_scope(c);
    const kw_param *params = kw_op_schema(c->op)->args;
    for (int i = 0; i < c->n_args; i++) {
        for (int64_t j = 0; params[i].written && j < kw_tensor_count(c->args[i]); j++) {
            const kw_tensor *other = kw_tensor_at(c->args[i], j);
            if (!other || other == lazy || !kw_may_overlap(lazy, other)) continue;
            kw_fail(
                s, KW_UNSUPPORTED,
                "cannot write to both %s, a conjugate or negative view, and %s, which may overlap it; use two calls",
                kw_tensor_text(s, lazy), kw_tensor_text(s, other));
        }
    }
}

static void write_back(kw_scope *s, const lazy_bit *bit, const stand_in *pair) {
    if (!kw_same_ints(kw_sizes(pair->lazy), kw_sizes(pair->plain))) kw_resize_(s, pair->lazy, kw_sizes(pair->plain));
    kw_tensor *stored = bit->apply(s, pair->plain);
    kw_copy_(s, bit->toggle(s, pair->lazy), stored);
}

static kw_tensor *restore(kw_scope *s, kw_tensor *t, void *data) {
    (void)s;
    const resolver *r = data;
    for (const stand_in *pair = r->stand_ins; pair; pair = pair->next) {
        if (pair->written && pair->plain == t) return pair->lazy;
    }
    return t;
}

/* Every input is resolved before anything is written, so arguments may alias each other freely. */
static void materialise(kw_call *c) {
    if (kw_backend_takes_key(c)) {
        kw_redispatch(c);
        return;
    }
    kw_scope *s = kw_call_scope(c);
    const kw_param *params = kw_op_schema(c->op)->args;
    resolver r = {c->data};
    kw_value args[KW_MAX_ARGS];
    for (int i = 0; i < c->n_args; i++) {
        r.written = params[i].written;
        args[i] = kw_map_tensors(s, c->args[i], resolve, &r);
    }
    for (const stand_in *pair = r.stand_ins; pair; pair = pair->next) {
        if (pair->written) check_sole_writer(c, pair->lazy);
    }
    kw_redispatch_with(c, args, 0);
    for (const stand_in *pair = r.stand_ins; pair && kw_ok(s); pair = pair->next) {
        if (pair->written) write_back(s, r.bit, pair);
    }
    for (int i = 0; i < c->n_results && kw_ok(s); i++) c->results[i] = kw_map_tensors(s, c->results[i], restore, &r);
}

static kw_choice choose(const kw_op *op, kw_key key, const void *bit) {
    (void)key;
    return lazy_route(op, (kw_choice){materialise, bit, "materialised"});
}

void lazy_bit_claim(kw_scope *s, lazy_bit *bit) {
    bit->key = kw_claim_layer(s, bit->layer, NULL);
    kw_register(s, &(kw_kernel_spec){sizeof(kw_kernel_spec), .key = bit->key, .choose = choose, .data = bit});
}
