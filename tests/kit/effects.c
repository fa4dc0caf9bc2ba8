/* Calls every operator, and holds what really happens against what its schema and tags declare. */
#include "graph/effects.h"
#include "conform/draw.h"
#include "support.h"

#include <keyway/inspect.h>
#include <keyway/kit.h>
#include <keyway/private/values.h>
#include <keyway/random.h>
#include <string.h>

TestSuite(effects, .init = start_runtime, .fini = close_scope);

enum { MAX_TENSORS = 64 };

/* The tensors among a call's arguments, as they were before it. */
typedef struct snapshot {
    int n;
    struct {
        const kw_storage *storage;
        const void *bytes;
        size_t n_bytes;
        uint64_t version;
        int position;
    } at[MAX_TENSORS];
} snapshot;

static void take_snapshot(kw_values args, snapshot *taken) {
    taken->n = 0;
    for (int i = 0; i < args.n; i++) {
        for (int64_t j = 0; j < kw_tensor_count(args.at[i]); j++) {
            const kw_tensor *t = kw_tensor_at(args.at[i], j);
            void *copy = t && t->storage->memory ? kw_alloc(s, t->storage->bytes, 1) : NULL;
            if (!copy) continue;
            memcpy(copy, t->storage->memory, t->storage->bytes);
            taken->at[taken->n++] = (typeof(*taken->at)){t->storage, copy, t->storage->bytes, t->storage->version, i};
        }
    }
}

static bool has_storage(kw_values results, const kw_storage *storage) {
    for (int64_t i = 0; i < results.n; i++) {
        for (int64_t j = 0; j < kw_tensor_count(results.at[i]); j++) {
            if (kw_tensor_at(results.at[i], j) && kw_tensor_at(results.at[i], j)->storage == storage) return true;
        }
    }
    return false;
}

/* The same values, with the dimensions in the opposite order and at another offset. */
static kw_tensor *rearranged(kw_scope *scope, kw_tensor *t, void *unused) {
    (void)unused;
    if (t->flags & KW_IS_WRAPPED_NUMBER) return t;
    int64_t strides[KW_MAX_DIMS], n = 1;
    for (int32_t d = 0; d < t->dim; n *= t->sizes[d++] ?: 1) strides[d] = n;
    kw_tensor *room = kw_zeros_like(scope, kw_tensor_new(scope, t->device, t->dtype, KW_INTS(n + 2), NULL));
    return kw_copy_(scope, kw_tensor_view(scope, room, t->dtype, kw_sizes(t), strides, 2), t);
}

static bool results_differ(kw_values a, kw_values b) {
    for (int64_t i = 0; i < a.n; i++) {
        for (int64_t j = 0; j < flat_count(a.at[i]); j++) {
            kw_value x = flat_item(a.at[i], j), y = flat_item(b.at[i], j);
            bool is_dense = x.tag == KW_TAG_TENSOR && x.tensor->layout == KW_STRIDED && x.tensor->storage->memory;
            if (is_dense ? tensors_differ(x.tensor, y.tensor, 1e-3) && kw_ok(s) : x.tag <= KW_TAG_INT && x.i != y.i)
                return true;
        }
    }
    return false;
}

/* The drawn calls are for comparing devices, so they have no dropout. */
static kw_values with_dropout(const kw_op *op, kw_values args) {
    kw_value *changed = kw_alloc(s, args.n, sizeof *changed);
    for (int i = 0; changed && i < args.n; i++) {
        changed[i] = strstr(kw_op_schema(op)->args[i].name, "dropout") ? kw_float(0.5) : args.at[i];
    }
    return (kw_values){changed, changed ? args.n : 0};
}

/* Adds what one call does to `seen`. False if the operator refuses it. */
static bool observe_call(const recipe *r, effects *seen, bool *counts_writes) {
    kw_values args = kw_bind(s, r->op, draw_call(s, r), NULL);
    if (r->seed % 2) args = with_dropout(r->op, args);
    kw_values others = kw_bind(s, r->op, as_values(kw_map_tensors(s, kw_list_value(args), rearranged, NULL)), NULL);
    snapshot before;
    take_snapshot(args, &before);
    uint64_t drawn = kw_generator_state(s, NULL).offset;
    kw_values results = kw_invoke(s, r->op, args, NULL);
    if (!kw_ok(s)) return false;

    effects declared = effects_of(r->op, args.at), now = {.is_random = kw_generator_state(s, NULL).offset != drawn};
    for (int i = 0; i < before.n; i++) {
        const kw_storage *storage = before.at[i].storage;
        bool is_written = memcmp(before.at[i].bytes, storage->memory, before.at[i].n_bytes) != 0;
        now.written |= (uint64_t)is_written << before.at[i].position;
        now.aliased |= (uint64_t)has_storage(results, storage) << before.at[i].position;
        *counts_writes &= !is_written || storage->version != before.at[i].version;
    }
    bool has_values = !now.is_random && !now.written && !r->hints.is_uninitialized;
    if (has_values && r->style == STYLE_PLAIN && !r->hints.n_outputs) {
        kw_values other_results = kw_invoke(s, r->op, others, NULL);
        now.reads_layout = kw_ok(s) && results_differ(results, other_results);
    }
    const char *name = kw_op_name(r->op);
    cr_expect(!(now.written & ~declared.written), "%s writes to arguments %#lx", name, now.written);
    cr_expect(!(now.aliased & ~declared.aliased), "%s may alias arguments %#lx", name, now.aliased);
    cr_expect(!now.is_random || declared.is_random, "%s draws random numbers", name);
    cr_expect(!now.reads_layout || declared.reads_layout, "%s reads the layout of an argument", name);
    *seen = (effects){seen->written | now.written, seen->aliased | now.aliased,
                      .is_random = seen->is_random || now.is_random};
    return true;
}

static bool can_be_drawn(const kw_op *op) {
    const kw_schema *schema = kw_op_schema(op);
    for (int i = 0; i < schema->n_args; i++) {
        const kw_param *param = &schema->args[i];
        bool is_opaque =
            param->tag == KW_TAG_OBJECT || strcmp(param->type, "Any") == 0 || strstr(param->type, "Dimname");
        if (is_opaque && !param->optional) return false;
    }
    return !kw_op_has_tag(op, "collective");
}

/* Returns how many calls it accepted. */
static int check_operator(const kw_op *op) {
    static const kw_dtype dtypes[] = {KW_FLOAT32, KW_FLOAT32, KW_INT64, KW_BOOL, KW_COMPLEX64};
    static const input_style styles[] = {STYLE_PLAIN,    STYLE_PLAIN, STYLE_PLAIN, STYLE_STRIDED,
                                         STYLE_ZERO_DIM, STYLE_EMPTY, STYLE_MIXED};
    recipe r = {op, hints_for(s, op), 1 << KW_FLOAT32 | 1 << KW_INT64 | 1 << KW_BOOL | 1 << KW_COMPLEX64};
    effects seen = {0};
    bool counts_writes = true;
    int n_accepted = 0;
    kw_scope *outer = s, call = kw_scope_within(outer);
    s = &call;
    for (r.seed = 0; r.seed < 20 * KW_COUNT(dtypes) * KW_COUNT(styles); r.seed++) {
        r.dtype = dtypes[r.seed % KW_COUNT(dtypes)];
        r.style = styles[r.seed % KW_COUNT(styles)];
        n_accepted += observe_call(&r, &seen, &counts_writes);
        kw_error_clear(s);
        kw_scope_reset(s);
    }
    kw_scope_close(&call);
    s = outer;
    const char *name = kw_op_name(op), *tags = kw_op_schema(op)->tags;
    cr_expect(counts_writes, "%s writes without moving the version on", name);
    cr_expect(!strstr(tags, "may_alias=") || seen.aliased, "%s never aliases", name);
    cr_expect(!strstr(tags, "also_writes=") || seen.written, "%s never writes", name);
    bool needs_more_layers = kw_op_arg_index(op, "num_layers") >= 0;
    cr_expect(!strstr(tags, "random_if=") || seen.is_random || needs_more_layers, "%s never draws", name);
    return n_accepted;
}

Test(effects, every_operator_does_only_what_it_declares) {
    const kw_op *const *ops;
    int64_t n = kw_ops(s, &ops), n_called = 0;
    for (int64_t i = 0; i < n; i++) {
        if (can_be_drawn(ops[i])) n_called += check_operator(ops[i]) > 0;
    }
    cr_expect_gt(n_called, n * 4 / 5, "only %" PRId64 " of %" PRId64 " operators took a call", n_called, n);
}

static kw_tensor *with_other_bytes(kw_scope *scope, kw_tensor *t, void *device) {
    if (t->flags & KW_IS_WRAPPED_NUMBER) return t;
    kw_tensor *copy = kw_clone(scope, t);
    for (int64_t i = 0; kw_ok(scope) && t->dtype == KW_BOOL && i < copy->numel; i++)
        ((uint8_t *)kw_data(copy))[i] *= 1 << i % 8 | (i % 3 == 0);
    return kw_to_device(scope, copy, *(kw_device *)device, t->dtype);
}

static kw_tensor *as_floats(kw_scope *scope, kw_tensor *t, void *unused) {
    (void)unused;
    return t->layout == KW_STRIDED && t->dtype == KW_BOOL ? kw_to(scope, kw_to_host(scope, t), KW_FLOAT32)
                                                          : kw_to_host(scope, t);
}

static void check_bools(const recipe *r, kw_device device) {
    kw_values args = kw_bind(s, r->op, draw_call(s, r), NULL);
    kw_values others =
        kw_bind(s, r->op, as_values(kw_map_tensors(s, kw_list_value(args), with_other_bytes, &device)), NULL);
    kw_value wanted = kw_map_tensors(s, kw_list_value(kw_invoke(s, r->op, args, NULL)), as_floats, NULL);
    kw_value got = kw_map_tensors(s, kw_list_value(kw_invoke(s, r->op, others, NULL)), as_floats, NULL);
    cr_expect(!kw_ok(s) || !results_differ(as_values(got), as_values(wanted)), "%s on %s", kw_op_name(r->op),
              kw_device_text(s, device));
}

/* As in PyTorch, any byte but 0 is true. A view of bytes has such bools. */
Test(effects, a_bool_is_true_whatever_its_byte) {
    static const input_style styles[] = {STYLE_PLAIN, STYLE_WIDE, STYLE_MIXED, STYLE_ZERO_DIM};
    const kw_op *const *ops;
    int64_t n = kw_ops(s, &ops);
    kw_device opencl = kw_parse_device(s, "opencl");
    int n_devices = 1 + (kw_device_count(opencl.key) > 0);
    for (int64_t i = 0; i < n; i++) {
        recipe r = {ops[i], hints_for(s, ops[i]), 1 << KW_BOOL | 1 << KW_INT64 | 1 << KW_FLOAT32, KW_BOOL};
        effects declared = effects_of(r.op, NULL);
        if (!can_be_drawn(r.op) || declared.is_random || declared.reads_layout || kw_op_has_tag(r.op, "uninitialized"))
            continue;
        kw_scope *outer = s, call = kw_scope_within(outer);
        s = &call;
        for (r.seed = 0; r.seed < 2 * KW_COUNT(styles) && !r.hints.is_uninitialized; r.seed++) {
            r.style = styles[r.seed / 2 % KW_COUNT(styles)];
            check_bools(&r, r.seed % n_devices ? opencl : kw_host_device());
            kw_error_clear(s);
            kw_scope_reset(s);
        }
        kw_scope_close(&call);
        s = outer;
    }
}

/* Most refuse. What matters is that no table is read past its end, which would crash or give another dtype. */
Test(effects, every_operator_takes_or_refuses_the_later_dtypes) {
    static const kw_dtype dtypes[] = {KW_FLOAT8_E4M3FN, KW_FLOAT8_E8M0FNU, KW_UINT16, KW_UINT32, KW_UINT64};
    const kw_op *const *ops;
    int n_taken = 0;
    for (int64_t i = kw_ops(s, &ops) - 1; i >= 0; i--) {
        recipe r = {ops[i], hints_for(s, ops[i])};
        for (; r.seed < 4 * KW_COUNT(dtypes) && can_be_drawn(ops[i]); r.seed++) {
            kw_scope call = kw_scope_within(s);
            r.dtype = dtypes[r.seed % KW_COUNT(dtypes)];
            r.dtypes = UINT64_C(1) << r.dtype | 1 << KW_INT64;
            kw_invoke(&call, r.op, draw_call(&call, &r), NULL);
            n_taken += kw_ok(&call);
            kw_error_clear(&call);
            kw_scope_close(&call);
        }
    }
    cr_expect_gt(n_taken, 10000);
}

/* False if either refuses the call. */
static bool compare_with_source(const recipe *r, const kw_op *source) {
    kw_values args = kw_bind(s, r->op, draw_call(s, r), NULL);
    int64_t n_inputs = args.n;
    while (n_inputs > 1 && kw_op_schema(r->op)->args[n_inputs - 1].written) n_inputs--;
    kw_values wanted = kw_invoke(s, source, (kw_values){args.at, n_inputs}, NULL);
    wanted = as_values(kw_map_tensors(s, kw_list_value(wanted), rearranged, NULL));
    kw_values got = kw_invoke(s, r->op, args, NULL);
    if (!kw_ok(s) || got.n != wanted.n || got.at[0].tag != KW_TAG_TENSOR) return false;
    if (got.at[0].tensor->dtype != wanted.at[0].tensor->dtype) return false;
    cr_expect_not(results_differ(got, wanted), "%s differs from %s", kw_op_name(r->op), kw_op_name(source));
    return true;
}

Test(effects, a_variant_writes_what_its_source_returns) {
    const kw_op *const *ops;
    int n_compared = 0;
    kw_scope *outer = s;
    for (int64_t i = kw_ops(s, &ops) - 1; i >= 0; i--) {
        const kw_op *source = kw_op_property(ops[i], "functional");
        if (!source || !kw_op_schema(ops[i])->writes || !can_be_drawn(ops[i])) continue;
        if (strstr(kw_op_schema(source)->tags, "random") || kw_op_has_tag(source, "uninitialized")) continue;
        recipe r = {ops[i], hints_for(s, ops[i]), 1 << KW_FLOAT32 | 1 << KW_INT64, .style = STYLE_PLAIN};
        kw_scope call = kw_scope_within(outer);
        s = &call;
        for (r.seed = 0; r.seed < 20 && !r.hints.is_uninitialized; r.seed++) {
            r.dtype = r.seed % 4 ? KW_FLOAT32 : KW_INT64;
            n_compared += compare_with_source(&r, source);
            kw_error_clear(s);
            kw_scope_reset(s);
        }
        kw_scope_close(&call);
        s = outer;
    }
    cr_expect_gt(n_compared, 5000);
}

Test(effects, conditions_read_the_arguments) {
    const kw_op *dropout = kw_find_op(s, "aten::dropout");
    cr_expect(effects_of(dropout, (kw_value[]){kw_ref(0), kw_float(0.5), kw_bool(true)}).is_random);
    cr_expect(effects_of(dropout, (kw_value[]){kw_ref(0), kw_float(0.5), kw_ref(1)}).is_random);
    cr_expect_not(effects_of(dropout, (kw_value[]){kw_ref(0), kw_float(0.5), kw_bool(false)}).is_random);
    cr_expect_not(effects_of(dropout, (kw_value[]){kw_ref(0), kw_float(0), kw_bool(true)}).is_random);
}

Test(effects, a_recurrent_network_draws_between_its_layers) {
    kw_tensor *w = kw_ones(s, KW_INTS(2, 2)), *x = kw_ones(s, KW_INTS(3, 1, 2)), *state = kw_zeros(s, KW_INTS(2, 1, 2));
    const kw_op *op = kw_find_op(s, "aten::rnn_tanh.input");
    for (int trains = 0; trains < 2; trains++) {
        kw_values args =
            KW_VALUES(kw_tensor_value(x), kw_tensor_value(state), kw_tensors_value(KW_TENSORS(w, w, w, w)),
                      kw_bool(false), kw_int(2), kw_float(0.5), kw_bool(trains), kw_bool(false), kw_bool(false));
        uint64_t drawn = kw_generator_state(s, NULL).offset;
        kw_invoke(s, op, args, NULL);
        EXPECT_OK();
        cr_expect_eq(kw_generator_state(s, NULL).offset != drawn, trains);
        cr_expect_eq(effects_of(op, args.at).is_random, trains);
    }
}
