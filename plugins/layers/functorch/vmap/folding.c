/* Operators that already take a batch. vmap's dimension is merged into that one, and split off again from the result.
 */
#include "batch.h"

/* `t` with the dimensions `dim` and `dim + 1` made one. */
static kw_tensor *merged(kw_scope *s, kw_tensor *t, int64_t dim) {
    return kw_flatten_ex(s, t, dim, dim + 1);
}

static kw_tensor *split_first(const level_call *call, kw_tensor *t, int64_t per_sample) {
    return kw_unflatten(call->s, t, 0, KW_INTS(call->level->batch_size, per_sample));
}

static bool is_named_by_family(const level_call *call, int i) {
    return has_word(call->traits->batching->arguments, kw_op_schema(call->c->op)->args[i].name);
}

/* Whether the first argument has the family's rank, and only those that it names are mapped. */
static bool suits_family(const level_call *call) {
    for (int i = 0; i < call->c->n_args; i++) {
        if (is_mapped(call, i) && !is_named_by_family(call, i)) return false;
    }
    return kw_arg_tensor(call->c, 0)->dim >= call->traits->batching->min_rank;
}

/* They take any number of leading dimensions. */
bool batch_leading(level_call *call) {
    int shape_at = kw_op_arg_index(call->c->op, "normalized_shape");
    if (!suits_family(call) || (shape_at >= 0 && kw_arg_ints(call->c, shape_at).n > kw_arg_tensor(call->c, 0)->dim))
        return false;
    pass_on(call);
    return true;
}

/* They treat each slice of the first dimension on its own. The decompositions have the checks for odd calls. */
bool batch_folded(level_call *call) {
    kw_call *c = call->c;
    if (!suits_family(call)) return false;
    int64_t per_sample = kw_arg_tensor(c, 0)->sizes[0];
    if (per_sample == 0 || call->level->batch_size == 0) return false;
    for (int i = 0; i < c->n_args; i++) {
        kw_tensor *sample = kw_tensor_at(c->args[i], 0);
        if (!sample || !is_named_by_family(call, i)) continue;
        if (sample->dim == 0 || sample->sizes[0] != per_sample) return false;
        set_tensor(call, i, merged(call->s, batch_of(call, sample), 0));
    }
    pass_on(call);
    for (int i = 0; i < c->n_results; i++)
        c->results[i] = kw_tensor_value(split_first(call, kw_result(c, i), per_sample));
    return true;
}

/* With weights of its own, each sample is one more set of groups. */
bool batch_convolution(level_call *call) {
    enum { INPUT, WEIGHT, BIAS, GROUPS = 8 };
    kw_call *c = call->c;
    kw_scope *s = call->s;
    int64_t size = call->level->batch_size;
    int64_t groups;
    if (suits_family(call)) return batch_folded(call);
    kw_tensor *input = kw_arg_tensor(c, INPUT);
    kw_tensor *weight = kw_arg_tensor(c, WEIGHT);
    kw_tensor *bias = kw_arg_tensor(c, BIAS);
    bool is_usual = input->dim >= 3 && weight->dim == input->dim && (!bias || bias->dim == 1) && weight->numel > 0;
    if (!is_usual || size == 0 || __builtin_mul_overflow(kw_arg_int(c, GROUPS), size, &groups)) return false;
    set_tensor(call, INPUT, merged(s, kw_transpose(s, batch_of(call, input), 0, 1), 1));
    set_tensor(call, WEIGHT, merged(s, batch_of(call, weight), 0));
    if (bias) set_tensor(call, BIAS, merged(s, batch_of(call, bias), 0));
    call->args[GROUPS] = kw_int(groups);
    pass_on(call);
    kw_tensor *by_sample = kw_unflatten(s, kw_result(c, 0), 1, KW_INTS(size, -1));
    c->results[0] = kw_tensor_value(kw_contiguous(s, kw_transpose(s, by_sample, 0, 1)));
    return true;
}

static bool check_factors(level_call *call, const kw_tensor *a, const kw_tensor *b) {
    kw_scope *s = call->s;
    int rank = call->traits->batching->min_rank;
    bool fits = a->dim == rank && b->dim == rank && a->sizes[rank - 1] == b->sizes[rank - 2];
    return KW_CHECK(s, fits && (rank == 2 || a->sizes[0] == b->sizes[0]),
                    "%s and %s cannot be multiplied: expected %d dimensions each, with sizes that match",
                    kw_tensor_text(s, a), kw_tensor_text(s, b), rank);
}

/* The addend, broadcast to the first dimension of a sample's product so that it folds as the factors do. */
static kw_tensor *folded_addend(const level_call *call, const kw_tensor *a) {
    kw_tensor *batch = batch_of_rank(call, kw_arg_tensor(call->c, 0), a->dim);
    int64_t sizes[] = {-1, a->sizes[0], -1, -1};
    return merged(call->s, kw_expand(call->s, batch, (kw_ints){sizes, a->dim + 1}), 0);
}

/* Matrices with a second factor each are a batch of products. */
static void multiply_each(level_call *call, kw_tensor *a, kw_tensor *b) {
    kw_call *c = call->c;
    kw_tensor *left = batch_of(call, a);
    kw_tensor *right = batch_of(call, b);
    if (c->n_args == 2) return kw_return(c, kw_bmm(call->s, left, right));
    kw_tensor *addend = batch_of_rank(call, kw_arg_tensor(c, 0), 2);
    kw_return(c, kw_baddbmm_ex(call->s, addend, left, right, c->args[3], c->args[4]));
}

/* mm and bmm take (a, b), and addmm and baddbmm (addend, a, b, beta, alpha). The samples of a shared second matrix
 * become more rows, and those of a batch of products a longer batch. */
bool batch_product(level_call *call) {
    kw_call *c = call->c;
    int at = c->n_args > 2;
    kw_tensor *a = kw_arg_tensor(c, at);
    kw_tensor *b = kw_arg_tensor(c, at + 1);
    if (!check_factors(call, a, b)) return true;
    if (a->dim == 2 && is_mapped(call, at + 1)) {
        multiply_each(call, a, b);
        return true;
    }
    if (at > 0 && (is_mapped(call, 0) || kw_arg_tensor(c, 0)->dim >= a->dim))
        set_tensor(call, 0, folded_addend(call, a));
    set_tensor(call, at, merged(call->s, batch_of(call, a), 0));
    if (a->dim == 3) set_tensor(call, at + 1, merged(call->s, batch_of(call, b), 0));
    pass_on(call);
    c->results[0] = kw_tensor_value(split_first(call, kw_result(c, 0), a->sizes[0]));
    return true;
}
