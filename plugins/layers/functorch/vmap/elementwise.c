/* Operators that treat every element alike, so that the batch is just one more dimension. */
#include "batch.h"

static int64_t highest_rank(const kw_call *c) {
    int64_t rank = 0;
    for (int i = 0; i < c->n_args; i++) {
        if (c->args[i].tag == KW_TAG_TENSOR && c->args[i].tensor->dim > rank) rank = c->args[i].tensor->dim;
    }
    return rank;
}

static bool is_operand(const kw_call *c, int i) {
    const kw_param *param = &kw_op_schema(c->op)->args[i];
    return c->args[i].tag == KW_TAG_TENSOR && !has_word("condition mask", param->name);
}

static kw_dtype promoted_dtype(const kw_call *c, const kw_value *args) {
    kw_value operands[KW_MAX_ARGS];
    for (int i = 0; i < c->n_args; i++) operands[i] = is_operand(c, i) ? args[i] : kw_none();
    return kw_result_type((kw_values){operands, c->n_args});
}

/* In type promotion a 0-dim tensor counts for less than a batch of them, and it may be on the host while the other
 * operands are not. So 0-dim samples are converted first. */
static void convert_scalar_samples(level_call *call) {
    kw_call *c = call->c;
    kw_dtype dtype = promoted_dtype(c, c->args);
    bool promotes_alike = dtype == promoted_dtype(c, call->args);
    kw_device device = kw_call_device(c);
    for (int i = call->traits->functional != NULL; i < c->n_args; i++) {
        const kw_tensor *sample = kw_tensor_at(c->args[i], 0);
        if (!sample || sample->dim > 0 || (sample->flags & KW_IS_WRAPPED_NUMBER)) continue;
        kw_dtype wanted = promotes_alike || !is_operand(c, i) ? sample->dtype : dtype;
        kw_device place = is_mapped(call, i) ? device : sample->device;
        set_tensor(call, i, kw_to_device(call->s, call->args[i].tensor, place, wanted));
    }
}

/* With one dtype throughout, the operators that refuse a mixture unless it is 0-dim have nothing to refuse. */
static void convert_weight(level_call *call) {
    int at = kw_op_arg_index(call->c->op, "weight");
    if (at < 0 || !is_mapped(call, at) || kw_arg_tensor(call->c, at)->dim > 0) return;
    set_tensor(call, at, kw_to(call->s, call->args[at].tensor, kw_arg_tensor(call->c, 0)->dtype));
}

static bool check_target_rank(level_call *call, int64_t rank) {
    const kw_tensor *target = kw_arg_tensor(call->c, 0);
    return KW_CHECK(call->s, target->dim == rank, "a result of %" PRId64 " dimensions cannot be written to %s", rank,
                    kw_tensor_text(call->s, target));
}

/* masked_fill takes only one value. */
static void fill_each_with_its_value(level_call *call) {
    kw_scope *s = call->s;
    kw_tensor *self = kw_arg_tensor(call->c, 0);
    kw_tensor *value = kw_arg_tensor(call->c, 2);
    if (!KW_CHECK(s, value->dim == 0, "the value must be 0-dim, but is %s", kw_tensor_text(s, value))) return;
    kw_tensor *values = kw_to_device(s, call->args[2].tensor, self->device, self->dtype);
    kw_tensor *filled = kw_where(s, call->args[1].tensor, values, call->args[0].tensor);
    kw_return(call->c, call->traits->functional ? kw_copy_(s, call->args[0].tensor, filled) : filled);
}

bool batch_pointwise(level_call *call) {
    kw_call *c = call->c;
    int64_t rank = highest_rank(c);
    if (kw_op_schema(c->op)->writes && !check_target_rank(call, rank)) return true;
    for (int i = 0; i < c->n_args; i++) {
        if (is_mapped(call, i)) set_tensor(call, i, batch_of_rank(call, kw_arg_tensor(c, i), rank));
    }
    if (is_listed(c->op, ATEN_OPS("masked_fill.Tensor masked_fill_.Tensor")) && is_mapped(call, 2)) {
        fill_each_with_its_value(call);
        return true;
    }
    convert_scalar_samples(call);
    convert_weight(call);
    pass_on(call);
    return true;
}

bool batch_copy(level_call *call) {
    kw_call *c = call->c;
    int64_t rank = highest_rank(c);
    if (!check_target_rank(call, rank)) return true;
    set_tensor(call, 0, batch_of(call, kw_arg_tensor(c, 0)));
    if (is_mapped(call, 1)) set_tensor(call, 1, batch_of_rank(call, kw_arg_tensor(c, 1), rank));
    pass_on(call);
    return true;
}

/* A memory format speaks of a sample's dimensions: with the channels moved last, it is the contiguous one. */
static void pass_on_channels_last(level_call *call, int format_at) {
    kw_scope *s = call->s;
    int64_t unused[KW_MAX_DIMS];
    kw_strides_in(s, kw_sizes(kw_arg_tensor(call->c, 0)), kw_arg_memory_format(call->c, format_at), unused);
    set_tensor(call, 0, kw_movedim(s, call->args[0].tensor, 2, -1));
    call->args[format_at] = kw_memory_format_value(KW_CONTIGUOUS_FORMAT);
    pass_on(call);
    call->c->results[0] = kw_tensor_value(kw_movedim(s, kw_result(call->c, 0), -1, 2));
}

/* Views that read the last dimension in elements of another size must not find the batch there. */
static bool needs_a_dimension(const level_call *call) {
    const kw_call *c = call->c;
    bool recounts = is_listed(c->op, ATEN_OPS("view.dtype")) && kw_dtype_exists(kw_arg_dtype(c, 1)) &&
                    kw_dtype_size(kw_arg_dtype(c, 1)) != kw_dtype_size(kw_arg_tensor(c, 0)->dtype);
    return recounts || call->traits->batching->min_rank > 0;
}

bool batch_alike(level_call *call) {
    kw_call *c = call->c;
    const kw_tensor *self = kw_arg_tensor(c, 0);
    if (!KW_CHECK(call->s, self->dim > 0 || !needs_a_dimension(call), "expected at least one dimension, but got %s",
                  kw_tensor_text(call->s, self))) {
        return true;
    }
    int format_at = kw_op_arg_index(c->op, "memory_format");
    kw_memory_format format = format_at < 0 ? KW_NO_FORMAT : kw_arg_memory_format(c, format_at);
    if (format == KW_CHANNELS_LAST || format == KW_CHANNELS_LAST_3D) {
        pass_on_channels_last(call, format_at);
    } else {
        pass_on(call);
    }
    return true;
}

/* What is made like a mapped tensor is mapped, so that it can be filled with each sample's values. */
bool batch_new(level_call *call) {
    kw_call *c = call->c;
    kw_ints sizes = kw_arg_ints(c, 1);
    call->args[1] = kw_ints_value(with_first(call->s, call->level->batch_size, sizes));
    if (kw_op_arg_index(c->op, "stride") == 2) {
        kw_ints strides = kw_arg_ints(c, 2);
        uint64_t span = 1; /* If it overflows, so do the sizes, which the call refuses. */
        for (int64_t d = 0; d < sizes.n && d < strides.n; d++) {
            if (sizes.at[d] > 0) span += (uint64_t)(sizes.at[d] - 1) * (uint64_t)strides.at[d];
        }
        call->args[2] = kw_ints_value(with_first(call->s, (int64_t)span, strides));
    }
    pass_on(call);
    return true;
}

/* It must hold for every sample. */
bool batch_assertion(level_call *call) {
    if (kw_arg_tensor(call->c, 0)->numel != 1) return false;
    set_tensor(call, 0, kw_all(call->s, call->args[0].tensor));
    pass_on(call);
    return true;
}
