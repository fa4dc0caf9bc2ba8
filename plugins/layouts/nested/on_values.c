/* Operators that treat all rows alike, and so run once on the whole buffer. */
#include "nested.h"

#include <keyway/autograd.h>
#include <string.h>

/* The structure that the nested arguments of a call share. */
typedef struct common {
    jagged first;
    bool keeps_gaps;
} common;

static kw_tensor *to_values(kw_scope *s, kw_tensor *t, void *data) {
    common *shared = data;
    if (!is_jagged(t)) return t;
    jagged j = shared->keeps_gaps ? jagged_of(s, t) : packed_of(s, t);
    if (shared->first.values) {
        check_same_structure(s, shared->first, j);
    } else {
        shared->first = j;
    }
    return j.values;
}

static kw_tensor *to_nested(kw_scope *s, kw_tensor *values, void *structure) {
    jagged j = holding(*(jagged *)structure, values);
    if (!kw_same_device(j.offsets->device, values->device)) {
        j.offsets = kw_to_device(s, j.offsets, values->device, KW_INT64);
        if (j.lengths) j.lengths = kw_to_device(s, j.lengths, values->device, KW_INT64);
    }
    return from_jagged(s, j);
}

/* Fills `args` with the call's, nested tensors replaced by their buffers. */
static jagged unwrap_arguments(kw_call *c, kw_value args[KW_MAX_ARGS], bool keeps_gaps) {
    kw_scope *s = kw_call_scope(c);
    common shared = {.keeps_gaps = keeps_gaps};
    for (int i = 0; i < c->n_args; i++) {
        bool is_own_layout = c->args[i].tag == KW_TAG_LAYOUT && c->args[i].i == KW_JAGGED;
        args[i] = is_own_layout ? kw_none() : kw_map_tensors(s, c->args[i], to_values, &shared);
    }
    if (!shared.first.values) refuse_nested(s, "it cannot make a nested tensor of dense ones");
    return kw_ok(s) ? shared.first : (jagged){kw_placeholder(), kw_placeholder(), NULL, 1};
}

static void call_and_wrap(kw_call *c, const kw_value *args, jagged structure) {
    kw_scope *s = kw_call_scope(c);
    kw_value results[KW_MAX_ARGS];
    kw_dispatch(s, c->op, args, c->n_args, results, c->n_results);
    for (int i = 0; i < c->n_results; i++) kw_return_value(c, kw_map_tensors(s, results[i], to_nested, &structure));
}

/* For an operator with one nested argument whose result has the same buffer layout, gaps and all. */
static void apply_to_buffer(kw_call *c) {
    kw_value args[KW_MAX_ARGS];
    jagged j = unwrap_arguments(c, args, true);
    call_and_wrap(c, args, j);
}

/* A dense operand as it broadcasts against the buffer. One that varies with the component is looked up for each row. */
static kw_tensor *against_buffer(kw_scope *s, kw_tensor *dense, jagged j) {
    int64_t rank = j.values->dim + 1, missing = rank - dense->dim;
    if (missing > j.ragged_dim) return dense;
    bool fits = missing >= 0 && dense->sizes[j.ragged_dim - missing] == 1 &&
                (missing > 0 || dense->sizes[0] == 1 || dense->sizes[0] == batch_size(j));
    if (!KW_CHECK(s, fits,
                  "%s does not broadcast against %" PRId64 " components that are ragged in dimension %" PRId64
                  " of %" PRId64,
                  kw_tensor_text(s, dense), batch_size(j), j.ragged_dim, rank)) {
        return dense;
    }
    if (missing > 0) return dense;
    if (dense->sizes[0] > 1)
        dense = kw_transpose(s, kw_index_select(s, dense, 0, map_rows(s, j).component), 0, j.ragged_dim);
    return kw_squeeze_dim(s, dense, 0);
}

static bool would_be_recorded(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    for (int i = 0; i < c->n_args && kw_grad_enabled(s); i++) {
        if (c->args[i].tag == KW_TAG_TENSOR && kw_requires_grad(s, c->args[i].tensor)) return true;
    }
    return false;
}

static void write_in_place(kw_call *c, const kw_value *args) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    if (!is_jagged(self) || !kw_op_schema(c->op)->args[0].written || would_be_recorded(c)) {
        return kw_fail(
            s, KW_UNSUPPORTED,
            "only a nested tensor's own values can be written, with no gradient; use the functional operator");
    }
    kw_value written;
    kw_dispatch(s, c->op, args, c->n_args, &written, 1);
    jagged j = jagged_of(s, self);
    if (j.lengths) kw_index_copy_(s, j.values, j.ragged_dim - 1, buffer_rows(s, j), written.tensor);
    kw_return(c, self);
}

void apply_pointwise(kw_call *c) {
    kw_value args[KW_MAX_ARGS];
    jagged j = unwrap_arguments(c, args, false);
    for (int i = 0; i < c->n_args; i++) {
        if (c->args[i].tag != KW_TAG_TENSOR || is_jagged(c->args[i].tensor)) continue;
        args[i].tensor = against_buffer(kw_call_scope(c), args[i].tensor, j);
    }
    if (kw_op_schema(c->op)->writes) return write_in_place(c, args);
    call_and_wrap(c, args, j);
}

/* Counts a dimension in the buffer. It must be one of those after the ragged one. */
static int64_t feature_dim(kw_scope *s, int64_t dim, jagged j, bool is_new) {
    dim = kw_wrap_dim(s, dim, j.values->dim + 1 + is_new);
    if (dim <= j.ragged_dim) refuse_nested(s, "it can only work on the dimensions after the ragged one");
    return dim - 1;
}

static bool names_dimensions(const kw_param *param) {
    return param->tag == KW_TAG_INT && strstr(param->name, "dim");
}

void apply_to_features(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_value args[KW_MAX_ARGS];
    jagged j = unwrap_arguments(c, args, false);
    bool adds_one = strcmp(kw_op_name(c->op), "aten::unsqueeze") == 0;
    for (int i = 0; i < c->n_args; i++) {
        if (!names_dimensions(&kw_op_schema(c->op)->args[i])) continue;
        if (args[i].tag == KW_TAG_INT) args[i].i = feature_dim(s, args[i].i, j, adds_one);
        int64_t *dims = args[i].tag == KW_TAG_INTS ? kw_alloc(s, args[i].n, sizeof *dims) : NULL;
        for (uint32_t k = 0; dims && k < args[i].n; k++) dims[k] = feature_dim(s, args[i].ints[k], j, false);
        if (dims) args[i].ints = dims;
    }
    call_and_wrap(c, args, j);
}

/* For an operator on the last `n` dimensions of its first argument, with dense parameters. */
static void apply_to_last(kw_call *c, int64_t n) {
    kw_scope *s = kw_call_scope(c);
    for (int i = 1; i < c->n_args; i++) {
        if (is_jagged(kw_tensor_at(c->args[i], 0))) refuse_nested(s, "only its first argument can be nested");
    }
    kw_value args[KW_MAX_ARGS];
    jagged j = unwrap_arguments(c, args, false);
    if (n > 0) feature_dim(s, -n, j, false);
    call_and_wrap(c, args, j);
}

static void times_matrix(kw_call *c) {
    if (kw_arg_tensor(c, 1)->dim > 2)
        return refuse_nested(kw_call_scope(c), "the second factor must be one dense matrix");
    apply_to_last(c, 1);
}

static void normalize(kw_call *c) {
    apply_to_last(c, kw_arg_ints(c, 1).n);
}

static void embedding(kw_call *c) {
    if (is_jagged(kw_arg_tensor(c, 0))) return refuse_nested(kw_call_scope(c), "the weight cannot be nested");
    kw_value args[KW_MAX_ARGS];
    jagged j = unwrap_arguments(c, args, false);
    call_and_wrap(c, args, j);
}

static void transpose(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *t = kw_arg_tensor(c, 0);
    int64_t a = kw_wrap_dim(s, kw_arg_int(c, 1), t->dim), b = kw_wrap_dim(s, kw_arg_int(c, 2), t->dim);
    if (a == 0 || b == 0) return refuse_nested(s, "the batch dimension must stay first");
    jagged j = jagged_of(s, t);
    j.values = kw_transpose(s, j.values, a - 1, b - 1);
    j.ragged_dim = j.ragged_dim == a ? b : j.ragged_dim == b ? a : j.ragged_dim;
    kw_return(c, from_jagged(s, j));
}

/* The sizes up to the ragged one stay; that one is given as -1, and the batch may be. */
static void reshape(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *t = kw_arg_tensor(c, 0);
    kw_ints wanted = kw_arg_ints(c, 1);
    kw_value args[KW_MAX_ARGS];
    jagged j = unwrap_arguments(c, args, false);
    int64_t kept = j.ragged_dim + 1;
    if (wanted.n < kept || wanted.n > KW_MAX_DIMS || (wanted.at[0] != -1 && wanted.at[0] != t->sizes[0]) ||
        !kw_same_ints((kw_ints){wanted.at + 1, kept - 1}, (kw_ints){t->sizes + 1, kept - 1})) {
        return refuse_nested(s, "the new sizes must begin as the old ones do, with -1 for the ragged one");
    }
    int64_t sizes[KW_MAX_DIMS];
    for (int64_t d = 1; d < wanted.n; d++) sizes[d - 1] = d == j.ragged_dim ? total_length(j) : wanted.at[d];
    args[1] = kw_ints_value((kw_ints){sizes, wanted.n - 1});
    call_and_wrap(c, args, j);
}

static void join(kw_call *c) {
    kw_tensors list = kw_arg_tensors(c, 0);
    for (int64_t i = 0; i < list.n; i++) {
        if (!is_jagged(list.at[i]))
            return refuse_nested(kw_call_scope(c), "it cannot join nested tensors to dense ones");
    }
    apply_to_features(c);
}

const nested_row on_values_rows[] = {
    {"aten::alias", apply_to_buffer},
    {"aten::clone", apply_to_buffer},
    {"aten::detach", apply_to_buffer},
    {"aten::_to_copy", apply_to_buffer},
    {"aten::empty_like", apply_to_buffer},
    {"aten::full_like", apply_to_buffer},
    {"aten::ones_like", apply_to_buffer},
    {"aten::zeros_like", apply_to_buffer},
    {"aten::randn_like", apply_to_buffer},
    {"aten::contiguous", apply_pointwise},
    {"aten::copy_", apply_pointwise},
    {"aten::dropout", apply_pointwise},
    {"aten::fill_.Scalar", apply_pointwise},
    {"aten::zero_", apply_pointwise},
    {"aten::chunk", apply_to_features},
    {"aten::flatten.using_ints", apply_to_features},
    {"aten::slice.Tensor", apply_to_features},
    {"aten::split.Tensor", apply_to_features},
    {"aten::split_with_sizes", apply_to_features},
    {"aten::squeeze.dim", apply_to_features},
    {"aten::unflatten.int", apply_to_features},
    {"aten::unsqueeze", apply_to_features},
    {"aten::cat", join},
    {"aten::embedding", embedding},
    {"aten::layer_norm", normalize},
    {"aten::rms_norm", normalize},
    {"aten::linear", times_matrix},
    {"aten::matmul", times_matrix},
    {"aten::reshape", reshape},
    {"aten::view", reshape},
    {"aten::_unsafe_view", reshape},
    {"aten::transpose.int", transpose},
    {NULL},
};
