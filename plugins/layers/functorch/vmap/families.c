/* Which rule batches which operator, and what happens to the operators that have none. */
#include "batch.h"

static const batch_family families[] = {
    {batch_alike, "alias detach lift_fresh _conj _neg_view view_as_real clone _to_copy fill_.Scalar zero_ empty_like "
                  "zeros_like ones_like full_like view.dtype"},
    {batch_alike, "view_as_complex", .min_rank = 1},

    {batch_copy, "copy copy_"},
    {batch_new, "new_empty new_zeros new_ones new_full new_empty_strided"},
    {batch_assertion, "_assert_async _assert_async.msg"},

    {batch_dims, "cumsum cumprod sort sort.stable topk flip gather scatter.src scatter_.src scatter_add scatter_add_ "
                 "scatter_reduce.two transpose.int squeeze.dim squeeze.dims _softmax _log_softmax _safe_softmax "
                 "_softmax_backward_data _log_softmax_backward_data _fft_c2c _fft_c2r _fft_r2c"},
    {batch_dims,
     "select.int slice.Tensor diagonal unbind.int split.Tensor split_with_sizes slice_scatter diagonal_scatter",
     .min_rank = 1},
    {batch_cat, "cat"},
    {batch_pad, "constant_pad_nd"},

    {batch_sizes, "view _unsafe_view resize_"},
    {batch_expand, "expand"},
    {batch_unsqueeze, "unsqueeze"},
    {batch_permute, "permute"},
    {batch_t, "t"},
    {batch_squeeze, "squeeze"},
    {batch_unfold, "unfold"},
    {batch_as_strided, "as_strided"},
    {batch_as_strided_scatter, "as_strided_scatter"},

    {batch_leading, "native_layer_norm", "input", .min_rank = 1},
    {batch_leading, "embedding", "indices"},
    {batch_product, "mm addmm", .min_rank = 2},
    {batch_product, "bmm baddbmm", .min_rank = 3},
    {batch_convolution, "convolution", "input", .min_rank = 3},
    {batch_folded,
     "avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d max_pool2d_with_indices max_pool3d_with_indices "
     "avg_pool2d_backward avg_pool3d_backward _adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward "
     "max_pool2d_with_indices_backward max_pool3d_with_indices_backward grid_sampler_2d upsample_nearest2d "
     "upsample_bilinear2d",
     "self grad_output indices input grid", .min_rank = 3},
};

const batch_family *find_batch_family(const kw_op *op) {
    static const batch_family pointwise = {batch_pointwise};
    static const batch_family reductions = {batch_dims};
    static const batch_family random = {batch_random};
    for (int64_t i = 0; i < KW_COUNT(families); i++) {
        if (is_listed(op, families[i].operators)) return &families[i];
    }
    const kw_schema *schema = kw_op_schema(op);
    bool has_out = schema->writes && !schema->args[0].written;
    if (has_out || kw_op_has_tag(op, "implicit")) return NULL;
    if (kw_op_has_tag(op, "random")) return &random;
    if (kw_op_has_tag(op, "pointwise")) return &pointwise;
    return kw_op_has_tag(op, "reduction") ? &reductions : NULL;
}

kw_tensor *batch_of(const level_call *call, kw_tensor *sample) {
    const wrapper *w = wrapper_at(call->level, sample);
    return w ? w->value : kw_expand(call->s, sample, with_first(call->s, call->level->batch_size, kw_sizes(sample)));
}

kw_tensor *batch_of_rank(const level_call *call, kw_tensor *sample, int64_t rank) {
    kw_tensor *batch = batch_of(call, sample);
    for (int64_t d = sample->dim; d < rank; d++) batch = kw_unsqueeze(call->s, batch, 1);
    return batch;
}

static bool is_shared(const level *l, const kw_tensor *t) {
    return !wrapper_at(l, t);
}

static bool serve_by_rule(level_call *call) {
    step_out(call);
    if (call->plan->batching->rule(call) || !kw_ok(call->s)) return true;
    step_back_in(call);
    return false;
}

void serve_vmap(level_call *call) {
    kw_call *c = call->c;
    kw_scope *s = call->s;
    if (serve_view_in_place(call)) return;
    const kw_rules *rules = kw_op_rules(c->op);
    const kw_tensor *shared = call->plan->is_random ? NULL : find_target(c, is_shared, call->level);
    bool has_own_checks = call->plan->is_decomposable && !call->plan->batching;
    if (!KW_CHECK(s, !shared || has_own_checks,
                  "vmap cannot write a result for each of %" PRId64 " samples in place to %s, which they share; "
                  "use the out-of-place operator, or map that tensor too",
                  call->level->batch_size, kw_tensor_text(s, shared))) {
        return;
    }
    if (call->plan->batching && serve_by_rule(call)) {
        if (!call->plan->is_random) wrap_results(call);
    } else if (call->plan->is_decomposable) {
        kw_decompose(c);
    } else if (rules && rules->metadata_only && c->n_results == 0) {
        kw_lower(c);
    } else if (KW_CHECK(s, !kw_op_has_tag(c->op, "data_dependent"),
                        "vmap cannot turn a mapped tensor into a number, a size or a choice of branch, "
                        "as each sample would have its own")) {
        step_out(call);
        loop_over_samples(call);
        wrap_results(call);
    }
}
