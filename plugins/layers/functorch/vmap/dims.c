/* Operators that work along the dimensions that their arguments name: each of those moves up by one. */
#include "batch.h"

static bool names_dims(const kw_param *param) {
    return has_word("dim dims dim0 dim1 dim2 dimension", param->name);
}

static kw_value shifted_dims(kw_scope *s, kw_value dims, int64_t rank) {
    if (dims.tag == KW_TAG_INT) return kw_int(kw_wrap_dim(s, dims.i, rank) + 1);
    int64_t *shifted = kw_alloc(s, dims.n, sizeof *shifted);
    for (uint32_t i = 0; i < dims.n && kw_ok(s); i++) shifted[i] = kw_wrap_dim(s, dims.ints[i], rank) + 1;
    return kw_ints_value((kw_ints){shifted, dims.n});
}

static kw_value every_sample_dim(kw_scope *s, int64_t rank) {
    int64_t n = rank > 0 ? rank : 1;
    int64_t *dims = kw_alloc(s, n, sizeof *dims);
    for (int64_t d = 0; d < n && kw_ok(s); d++) dims[d] = d + 1;
    return kw_ints_value((kw_ints){dims, n});
}

/* False where the operator is given no dimension, and has no way to be told "all but the batch". Only for an int[1]
 * does an empty list mean every dimension. */
static bool shift_dims(level_call *call, int64_t rank) {
    const kw_call *c = call->c;
    const kw_param *params = kw_op_schema(c->op)->args;
    bool has_dims = false;
    for (int i = 0; i < c->n_args; i++) {
        if (!names_dims(&params[i])) continue;
        bool is_empty = c->args[i].tag != KW_TAG_INT && c->args[i].n == 0;
        if (!is_empty || !kw_op_has_tag(c->op, "reduction")) {
            call->args[i] = shifted_dims(call->s, c->args[i], rank);
        } else if (params[i].fixed_length == 1) {
            call->args[i] = every_sample_dim(call->s, rank);
        } else {
            return false;
        }
        has_dims = true;
    }
    return has_dims;
}

static kw_tensor *without_added_dim(kw_scope *s, kw_tensor *t, void *unused) {
    (void)unused;
    return t && t->dim == 2 ? kw_squeeze_dim(s, t, 1) : t;
}

/* Those that take a 0-dim tensor treat it as a vector of one element, so that is what such a sample becomes. */
bool batch_dims(level_call *call) {
    kw_call *c = call->c;
    const kw_tensor *self = kw_tensor_at(c->args[0], 0);
    bool takes_scalars = call->traits->batching->min_rank == 0;
    if (!self || (self->dim == 0 && call->traits->is_decomposable)) return false;
    if (!KW_CHECK(call->s, self->dim > 0 || takes_scalars, "expected at least one dimension, but got %s",
                  kw_tensor_text(call->s, self)) ||
        !shift_dims(call, self->dim)) {
        return false;
    }
    for (int i = 0; i < c->n_args; i++) {
        if (c->args[i].tag == KW_TAG_TENSOR)
            set_tensor(call, i, batch_of_rank(call, kw_arg_tensor(c, i), takes_scalars));
    }
    pass_on(call);
    const kw_tensor *model = is_listed(c->op, ATEN_OPS("gather")) ? kw_arg_tensor(c, 2) : self;
    for (int i = 0; i < c->n_results && model->dim == 0; i++) {
        c->results[i] = kw_map_tensors(call->s, c->results[i], without_added_dim, NULL);
    }
    return true;
}

/* cat skips a vector of no elements, whatever the rank of the others, except in choosing the dtype. */
static bool is_skipped(const kw_tensor *t) {
    return t->dim == 1 && t->numel == 0;
}

bool batch_cat(level_call *call) {
    kw_scope *s = call->s;
    kw_tensors samples = kw_arg_tensors(call->c, 0);
    kw_dtype dtype = kw_result_type((kw_values){call->c->args, 1});
    kw_tensor **batches = kw_alloc(s, samples.n, sizeof *batches);
    int64_t n = 0;
    for (int64_t i = 0; i < samples.n && kw_ok(s); i++) {
        kw_tensor *sample = samples.at[i];
        if (!KW_CHECK(s, sample && sample->dim > 0, "tensor %" PRId64 " has no dimension to be joined along", i)) break;
        if (!is_skipped(sample)) batches[n++] = batch_of(call, sample);
    }
    if (!kw_ok(s)) return true;
    /* As a vector of no elements, a skipped batch is skipped again, and still passes on its history. */
    for (int64_t i = 0, n_joined = n; n_joined > 0 && i < samples.n; i++) {
        if (is_skipped(samples.at[i])) batches[n++] = kw_flatten(s, unwrap(call->level, samples.at[i]));
    }
    if (n == 0) {
        kw_return(call->c, kw_clone(s, kw_to(s, batch_of(call, samples.at[0]), dtype)));
        return true;
    }
    int64_t dim = kw_wrap_dim(s, kw_arg_int(call->c, 1), batches[0]->dim - 1) + 1;
    kw_return(call->c, kw_to(s, kw_cat_ex(s, (kw_tensors){batches, n}, dim), dtype));
    return true;
}

bool batch_pad(level_call *call) {
    const kw_tensor *self = kw_arg_tensor(call->c, 0);
    kw_ints pad = kw_arg_ints(call->c, 1);
    if (KW_CHECK(call->s, pad.n <= 2 * self->dim, "the padding %s is for more dimensions than %s has",
                 kw_ints_text(call->s, pad), kw_tensor_text(call->s, self))) {
        pass_on(call);
    }
    return true;
}
