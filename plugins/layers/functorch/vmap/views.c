/* Views whose arguments describe a whole sample. */
#include "batch.h"

static kw_tensor *self_of(const level_call *call) {
    return kw_arg_tensor(call->c, 0);
}

static bool pass_on_with(level_call *call, int i, kw_value argument) {
    call->args[i] = argument;
    pass_on(call);
    return true;
}

/* A size of -1 is worked out from the sample, as an empty batch would leave it open. */
bool batch_sizes(level_call *call) {
    kw_ints sizes = with_first(call->s, call->level->batch_size, kw_arg_ints(call->c, 1));
    int64_t known = 1;
    int64_t open = 0;
    for (int64_t d = 1; d < sizes.n; d++) {
        if (sizes.at[d] == -1) {
            open = d;
        } else if (__builtin_mul_overflow(known, sizes.at[d], &known)) {
            known = 0;
        }
    }
    if (open > 0 && known > 0 && call->level->batch_size == 0)
        ((int64_t *)sizes.at)[open] = self_of(call)->numel / known;
    return pass_on_with(call, 1, kw_ints_value(sizes));
}

bool batch_expand(level_call *call) {
    kw_scope *s = call->s;
    kw_tensor *self = self_of(call);
    kw_ints sizes = kw_arg_ints(call->c, 1);
    bool fits = sizes.n >= self->dim;
    for (int64_t d = 0; d < sizes.n - self->dim; d++) fits &= sizes.at[d] >= 0;
    if (!KW_CHECK(s, fits, "%s cannot be expanded to %s", kw_tensor_text(s, self), kw_ints_text(s, sizes))) return true;
    set_tensor(call, 0, batch_of_rank(call, self, sizes.n));
    return pass_on_with(call, 1, kw_ints_value(with_first(s, call->level->batch_size, sizes)));
}

bool batch_unsqueeze(level_call *call) {
    return pass_on_with(call, 1, kw_int(kw_wrap_dim(call->s, kw_arg_int(call->c, 1), self_of(call)->dim + 1) + 1));
}

bool batch_permute(level_call *call) {
    kw_ints order = with_first(call->s, 0, kw_arg_ints(call->c, 1));
    for (int64_t d = 1; d < order.n; d++) {
        ((int64_t *)order.at)[d] = kw_wrap_dim(call->s, order.at[d], self_of(call)->dim) + 1;
    }
    return pass_on_with(call, 1, kw_ints_value(order));
}

bool batch_t(level_call *call) {
    kw_scope *s = call->s;
    const kw_tensor *self = self_of(call);
    if (KW_CHECK(s, self->dim <= 2, "expected at most 2 dimensions, but got %s", kw_tensor_text(s, self))) {
        kw_return(call->c, kw_transpose(s, call->args[0].tensor, self->dim == 2 ? 1 : -1, -1));
    }
    return true;
}

bool batch_squeeze(level_call *call) {
    int64_t dims[KW_MAX_DIMS];
    int64_t rank = self_of(call)->dim;
    for (int64_t d = 0; d < rank; d++) dims[d] = d + 1;
    kw_return(call->c, kw_squeeze_dims(call->s, call->args[0].tensor, (kw_ints){dims, rank}));
    return true;
}

/* A 0-dim tensor has one window, and no dimension that counts windows. */
bool batch_unfold(level_call *call) {
    kw_tensor *self = self_of(call);
    set_tensor(call, 0, batch_of_rank(call, self, 1));
    pass_on_with(call, 1, kw_int(kw_wrap_dim(call->s, kw_arg_int(call->c, 1), self->dim) + 1));
    if (self->dim == 0) call->c->results[0] = kw_tensor_value(kw_select(call->s, kw_result(call->c, 0), 1, 0));
    return true;
}

/* The strides and offset are those of the first sample, and each of the others lies one batch stride further. */
static void add_batch_to_geometry(level_call *call, int sizes_at) {
    kw_ints sizes = with_first(call->s, call->level->batch_size, kw_arg_ints(call->c, sizes_at));
    kw_ints strides = with_first(call->s, call->args[0].tensor->strides[0], kw_arg_ints(call->c, sizes_at + 1));
    call->args[sizes_at] = kw_ints_value(sizes);
    call->args[sizes_at + 1] = kw_ints_value(strides);
}

bool batch_as_strided(level_call *call) {
    add_batch_to_geometry(call, 1);
    pass_on(call);
    return true;
}

/* Samples that share their memory each need a copy of the whole storage to write to. */
static kw_tensor *with_own_storages(level_call *call) {
    kw_scope *s = call->s;
    kw_tensor *self = self_of(call);
    kw_tensor *first = is_mapped(call, 0) ? kw_select(s, call->args[0].tensor, 0, 0) : self;
    int64_t length = (int64_t)(self->storage->bytes / kw_dtype_size(self->dtype));
    kw_tensor *storage = kw_as_strided_ex(s, first, KW_INTS(length), KW_INTS(1), kw_int(0));
    kw_tensor *copies = kw_repeat(s, storage, KW_INTS(call->level->batch_size, 1));
    kw_ints sizes = with_first(s, call->level->batch_size, kw_sizes(self));
    return kw_as_strided_ex(s, copies, sizes, with_first(s, length, kw_strides(self)), kw_int(self->offset));
}

bool batch_as_strided_scatter(level_call *call) {
    bool is_repeated = !is_mapped(call, 0) || (call->args[0].tensor->strides[0] == 0 && call->level->batch_size > 1);
    if (is_repeated) set_tensor(call, 0, with_own_storages(call));
    set_tensor(call, 1, batch_of(call, kw_arg_tensor(call->c, 1)));
    add_batch_to_geometry(call, 2);
    pass_on(call);
    return true;
}
