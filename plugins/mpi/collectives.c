/* The collectives as operators: their checks, shapes and derivatives, whoever serves them. */
#include <keyway/autograd.h>
#include <keyway/plugin.h>
#include <keyway/private/values.h>
#include <keyway/shapes.h>
#include <string.h>

static const struct {
    const char *schema, *tags;
} definitions[] = {
#include "collectives.inc"
};

static bool check_reduction(kw_scope *s, const char *reduction, kw_dtype dtype) {
    bool is_ordered = strcmp(reduction, "min") == 0 || strcmp(reduction, "max") == 0;
    bool is_mean = strcmp(reduction, "avg") == 0;
    bool is_known = is_ordered || is_mean || strcmp(reduction, "sum") == 0 || strcmp(reduction, "product") == 0;
    bool suits = is_ordered ? kw_dtype_kind(dtype) != KW_KIND_COMPLEX : !is_mean || kw_is_inexact(dtype);
    return KW_CHECK(s, is_known, "reduce_op must be sum, avg, product, min or max, not \"%s\"", reduction) &&
           KW_CHECK(s, suits, "\"%s\" is not defined for %s", reduction, kw_dtype_name(dtype));
}

/* A contiguous result like the input, but with `rows` in its first dimension, if it has one or `rows` is not 1. */
static void return_with_rows(kw_call *c, int64_t rows, bool needs_dimension) {
    kw_tensor *input = kw_arg_tensor(c, 0);
    int64_t sizes[KW_MAX_DIMS];
    memcpy(sizes, input->sizes, input->dim * sizeof *sizes);
    sizes[0] = rows;
    kw_ints shape = {sizes, input->dim == 0 && needs_dimension ? 1 : input->dim};
    kw_return(c, kw_tensor_new(kw_call_scope(c), input->device, input->dtype, shape, NULL));
}

static int64_t input_rows(kw_call *c) {
    return kw_size(kw_call_scope(c), kw_arg_tensor(c, 0), 0);
}

static void same_shape(kw_call *c) {
    return_with_rows(c, input_rows(c), false);
}

static void wait_shape(kw_call *c) {
    kw_return(c, kw_empty_like(kw_call_scope(c), kw_arg_tensor(c, 0)));
}

static void all_reduce_shape(kw_call *c) {
    if (check_reduction(kw_call_scope(c), kw_arg_string(c, 1), kw_arg_tensor(c, 0)->dtype)) same_shape(c);
}

static bool check_group_size(kw_scope *s, int64_t size) {
    return KW_CHECK(s, size > 0 && size <= INT32_MAX, "%" PRId64 " is not the size of a group", size);
}

static void all_gather_shape(kw_call *c) {
    if (check_group_size(kw_call_scope(c), kw_arg_int(c, 1)))
        return_with_rows(c, input_rows(c) * kw_arg_int(c, 1), true);
}

static void reduce_scatter_shape(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *input = kw_arg_tensor(c, 0);
    int64_t size = kw_arg_int(c, 2);
    if (check_reduction(s, kw_arg_string(c, 1), input->dtype) && check_group_size(s, size) &&
        KW_CHECK(s, input->dim > 0 && input_rows(c) % size == 0, "the rows of %s do not divide among %" PRId64 " ranks",
                 kw_tensor_text(s, input), size)) {
        return_with_rows(c, input_rows(c) / size, true);
    }
}

/* -1 if one is negative. */
static int64_t total_rows(kw_ints splits) {
    int64_t total = 0;
    for (int64_t i = 0; i < splits.n; i++) {
        if (splits.at[i] < 0 || __builtin_add_overflow(total, splits.at[i], &total)) return -1;
    }
    return total;
}

static void all_to_all_shape(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *input = kw_arg_tensor(c, 0);
    kw_ints received = kw_arg_ints(c, 1), sent = kw_arg_ints(c, 2);
    bool fit = input->dim > 0 && received.n == sent.n && total_rows(sent) == input_rows(c) && total_rows(received) >= 0;
    if (KW_CHECK(s, fit, "cannot send the rows of %s in parts of %s, and receive parts of %s", kw_tensor_text(s, input),
                 kw_ints_text(s, sent), kw_ints_text(s, received))) {
        return_with_rows(c, total_rows(received), true);
    }
}

static void send_shape(kw_call *c) {
    return_with_rows(c, 0, true);
}

/* Gathering and scattering are an all-to-all in which one rank, the root, is at one end of every message. */
static void exchange_with_root(kw_call *c, bool gathers) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *input = kw_atleast_1d(s, kw_arg_tensor(c, 0));
    int64_t root = kw_arg_int(c, 1), rank = kw_group_rank(s, c->args[2]), size = kw_group_size(s, c->args[2]);
    int64_t *with_root = kw_alloc(s, size, sizeof *with_root), *with_each = kw_alloc(s, size, sizeof *with_each);
    if (!KW_CHECK(s, root >= 0 && root < size, "there is no rank %" PRId64 " among %" PRId64, root, size) ||
        !KW_CHECK(s, gathers || input_rows(c) % size == 0, "the rows of %s do not divide among %" PRId64 " ranks",
                  kw_tensor_text(s, input), size)) {
        return;
    }
    with_root[root] = gathers ? input_rows(c) : input_rows(c) / size;
    for (int64_t i = 0; i < size && rank == root; i++) with_each[i] = with_root[root];
    if (!gathers && rank != root) input = kw_narrow(s, input, 0, 0, 0);
    kw_ints received = {gathers ? with_each : with_root, size}, sent = {gathers ? with_root : with_each, size};
    kw_return(c, kw_c10d_functional_all_to_all_single(s, input, received, sent, c->args[2]));
}

static void gather(kw_call *c) {
    exchange_with_root(c, true);
}

static void scatter(kw_call *c) {
    exchange_with_root(c, false);
}

/* Each formula is for the sum of all the ranks' losses. */

static bool check_linear(kw_scope *s, const char *reduction) {
    if (strcmp(reduction, "sum") == 0 || strcmp(reduction, "avg") == 0) return true;
    kw_fail(s, KW_UNSUPPORTED, "only sum and avg have a derivative, not \"%s\"", reduction);
    return false;
}

static void give(kw_scope *s, const kw_backward_call *b, kw_tensor *in_flight) {
    b->inputs[0]->grad = kw_c10d_functional_wait_tensor(s, in_flight);
}

static void all_reduce_backward(kw_scope *s, const kw_backward_call *b) {
    if (check_linear(s, b->args[1].string))
        give(s, b, kw_c10d_functional_all_reduce(s, b->grad, b->args[1].string, b->args[2]));
}

static void all_gather_backward(kw_scope *s, const kw_backward_call *b) {
    give(s, b, kw_c10d_functional_reduce_scatter_tensor(s, b->grad, "sum", b->args[1].i, b->args[2]));
    b->inputs[0]->grad = kw_reshape(s, b->inputs[0]->grad, b->inputs[0]->sizes);
}

static void reduce_scatter_backward(kw_scope *s, const kw_backward_call *b) {
    if (!check_linear(s, b->args[1].string)) return;
    kw_tensor *share = strcmp(b->args[1].string, "avg") == 0 ? kw_div_scalar(s, b->grad, b->args[2]) : b->grad;
    give(s, b, kw_c10d_functional_all_gather_into_tensor(s, share, b->args[2].i, b->args[3]));
}

static void all_to_all_backward(kw_scope *s, const kw_backward_call *b) {
    give(s, b, kw_c10d_functional_all_to_all_single(s, b->grad, as_ints(b->args[2]), as_ints(b->args[1]), b->args[3]));
}

static void broadcast_backward(kw_scope *s, const kw_backward_call *b) {
    give(s, b, kw_c10d_functional_all_reduce(s, b->grad, "sum", b->args[2]));
    if (kw_group_rank(s, b->args[2]) != b->args[1].i) b->inputs[0]->grad = kw_zeros_like(s, b->inputs[0]->grad);
}

static void pass_gradient(kw_scope *s, const kw_backward_call *b) {
    (void)s;
    b->inputs[0]->grad = b->grad;
}

static const struct {
    const char *op;
    kw_kernel shape;
    kw_derivative derivative;
} rows[] = {
#define ROW(op, shape, formula)                                                                                        \
    {                                                                                                                  \
        op, shape, {                                                                                                   \
            sizeof(kw_derivative), formula, ""                                                                         \
        }                                                                                                              \
    }
    ROW("_c10d_functional::all_gather_into_tensor", all_gather_shape, all_gather_backward),
    ROW("_c10d_functional::all_reduce", all_reduce_shape, all_reduce_backward),
    ROW("_c10d_functional::all_to_all_single", all_to_all_shape, all_to_all_backward),
    ROW("_c10d_functional::broadcast", same_shape, broadcast_backward),
    ROW("_c10d_functional::reduce_scatter_tensor", reduce_scatter_shape, reduce_scatter_backward),
    ROW("_c10d_functional::wait_tensor", wait_shape, pass_gradient),
    ROW("group::recv", same_shape, NULL),
    ROW("group::send", send_shape, NULL),
    ROW("group::wait_later", NULL, pass_gradient),
};

static void run_shape_rule(kw_call *c) {
    kw_allocate_results(c);
}

static void refuse(kw_call *c) {
    kw_fail(kw_call_scope(c), KW_UNSUPPORTED, "the plugin \"%s\" is not loaded, and %s has no kernel of its own",
            strcmp(kw_op_name(c->op), "group::wait_later") == 0 ? "comm" : "mpi", kw_key_name(kw_call_key(c)));
}

static void init(kw_scope *s) {
    for (int64_t i = 0; i < KW_COUNT(definitions); i++) {
        const char *schema = definitions[i].schema;
        kw_define(s, schema, definitions[i].tags);
        const char *name = kw_format(s, "%.*s", (int)strcspn(schema, "("), schema);
        kw_kernel composite = strcmp(name, "group::gather") == 0    ? gather
                              : strcmp(name, "group::scatter") == 0 ? scatter
                                                                    : NULL;
        kw_key key = kw_find_key(s, composite ? "CompositeImplicitAutograd" : "CompositeExplicitAutograd");
        kw_register_kernel(s, name, key, composite ?: refuse);
    }
    for (int64_t i = 0; i < KW_COUNT(rows); i++) {
        if (rows[i].derivative.formula) kw_register_derivative(s, rows[i].op, &rows[i].derivative);
        if (!rows[i].shape) continue;
        kw_register_rules(s, rows[i].op, &(kw_rules){.shape = rows[i].shape});
        kw_register_kernel(s, rows[i].op, kw_find_key(s, "Meta"), run_shape_rule);
    }
}

KW_PLUGIN(.name = "collectives", .needs = "aten", .init = init);
