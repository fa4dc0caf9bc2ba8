/* Which rule batches which operator, and what happens to the operators that have none. */
#include "batch.h"

static const batch_family families[] = {
    {"batch=alike", batch_alike},
    {"batch=pairs", batch_alike, .min_rank = 1},
    {"batch=copy", batch_copy},
    {"batch=new", batch_new},
    {"batch=assertion", batch_assertion},

    {"batch=dims", batch_dims},
    {"batch=slices", batch_dims, .min_rank = 1},
    {"batch=cat", batch_cat},
    {"batch=pad", batch_pad},

    {"batch=sizes", batch_sizes},
    {"batch=expand", batch_expand},
    {"batch=unsqueeze", batch_unsqueeze},
    {"batch=permute", batch_permute},
    {"batch=t", batch_t},
    {"batch=squeeze", batch_squeeze},
    {"batch=unfold", batch_unfold},
    {"batch=as_strided", batch_as_strided},
    {"batch=as_strided_scatter", batch_as_strided_scatter},

    {"batch=rows", batch_leading, "input", .min_rank = 1},
    {"batch=lookup", batch_leading, "indices"},
    {"batch=matrices", batch_product, .min_rank = 2},
    {"batch=stacks", batch_product, .min_rank = 3},
    {"batch=convolution", batch_convolution, "input", .min_rank = 3},
    {"batch=images", batch_folded, "self grad_output indices input grid", .min_rank = 3},

    {"random", batch_random},
    {"pointwise", batch_pointwise},
    {"reduction", batch_dims},
};

const batch_family *find_batch_family(const kw_op *op) {
    const kw_schema *schema = kw_op_schema(op);
    bool has_out = schema->writes && !schema->args[0].written;
    for (int64_t i = 0; i < KW_COUNT(families) && !has_out && !kw_op_has_tag(op, "implicit"); i++) {
        if (kw_op_has_tag(op, families[i].tag)) return &families[i];
    }
    return NULL;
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
    if (call->traits->batching->rule(call) || !kw_ok(call->s)) return true;
    step_back_in(call);
    return false;
}

void serve_vmap(level_call *call) {
    kw_call *c = call->c;
    kw_scope *s = call->s;
    if (serve_view_in_place(call)) return;
    const kw_rules *rules = kw_op_rules(c->op);
    const kw_tensor *shared = call->traits->is_random ? NULL : find_target(c, is_shared, call->level);
    bool has_own_checks = call->traits->is_decomposable && !call->traits->batching;
    if (!KW_CHECK(s, !shared || has_own_checks,
                  "vmap cannot write a result for each of %" PRId64 " samples in place to %s, which they share; "
                  "use the out-of-place operator, or map that tensor too",
                  call->level->batch_size, kw_tensor_text(s, shared))) {
        return;
    }
    if (call->traits->batching && serve_by_rule(call)) {
        if (!call->traits->is_random) wrap_results(call);
    } else if (call->traits->is_decomposable) {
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
