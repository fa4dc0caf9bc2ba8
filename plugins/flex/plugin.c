/* kw_flex_attention: its checks, and the walk over the batch. */
#include "flex.h"

#include <keyway/private/sized.h>
#include <math.h>

static bool check_inputs(kw_scope *s, const kw_tensor *q, const kw_tensor *k, const kw_tensor *v) {
    if (!KW_CHECK(s, q && k && v, "the query, key and value must all be given")) return false;
    bool alike = q->dim == 4 && k->dim == 4 && v->dim == 4 && q->dtype == k->dtype && q->dtype == v->dtype &&
                 q->layout == k->layout && q->layout == v->layout && kw_dtype_kind(q->dtype) == KW_KIND_FLOAT;
    bool fits = alike && q->sizes[0] == k->sizes[0] && q->sizes[3] == k->sizes[3] && k->sizes[1] > 0 &&
                q->sizes[1] % k->sizes[1] == 0 && kw_same_ints((kw_ints){k->sizes, 3}, (kw_ints){v->sizes, 3}) &&
                (q->layout == KW_STRIDED || (q->sizes[2] == KW_RAGGED && k->sizes[2] == KW_RAGGED));
    return KW_CHECK(s, fits,
                    "the inputs must be floats of one dtype and layout, and of matching sizes [batch, heads, length, "
                    "features], not %s, %s and %s",
                    kw_tensor_text(s, q), kw_tensor_text(s, k), kw_tensor_text(s, v));
}

static void destroy_plan(kw_object *object) {
    kw_object_release((void *)((plan *)object)->score_mod);
    kw_object_release((void *)((plan *)object)->mask_mod);
}

/* `inputs` are as tiled_attention takes them. It needs the autograd plugin only where there is a gradient to find. */
static kw_tensor *attend(kw_scope *s, plan model, kw_tensors inputs) {
    static const kw_type type = {"FlexPlan", destroy_plan};
    plan *own = kw_object_new(s, &type, sizeof *own);
    if (!KW_CHECK(s, inputs.at[1]->sizes[1] == inputs.at[2]->sizes[1], "a key and its value differ in length"))
        return kw_placeholder();
    model.object = own->object;
    *own = model;
    kw_object_retain((void *)own->score_mod);
    kw_object_retain((void *)own->mask_mod);
    bool has_history = false;
    for (int64_t i = 0; i < inputs.n; i++) has_history |= kw_requires_grad(s, inputs.at[i]);
    kw_tensors outputs = has_history ? kw_apply_function(s, &tiled_attention, &own->object, inputs)
                                     : tiled_attention.forward(s, &(kw_function_context){&own->object}, inputs);
    return kw_ok(s) ? outputs.at[0] : kw_placeholder();
}

/* One of [heads, length, features] for each sequence, put together as `like` is. */
static kw_tensor *join(kw_scope *s, kw_tensor **results, int64_t n, const kw_tensor *like) {
    if (like->layout == KW_STRIDED)
        return n == 1 ? kw_unsqueeze(s, results[0], 0) : kw_stack(s, (kw_tensors){results, n});
    for (int64_t b = 0; b < n; b++) results[b] = kw_transpose(s, results[b], 0, 1);
    return kw_transpose(s, kw_nested_tensor_from_tensor_list(s, (kw_tensors){results, n}), 1, 2);
}

static kw_tensor *attend_batch(kw_scope *s, kw_tensor *const given[3], const kw_flex_options *options) {
    const kw_tensor *query = given[0];
    if (query->sizes[0] == 0)
        return kw_new_empty(s, given[0], KW_INTS(0, query->sizes[1], query->sizes[2], given[2]->sizes[3]));
    captured mods[2];
    kw_tensor *inputs[3 + 2 * MAX_CAPTURED];
    int64_t n_inputs = 3;
    for (int is_mask = 0; is_mask < 2; is_mask++) {
        capture(s, options, is_mask, query, &mods[is_mask]);
        for (int64_t i = 0; i < mods[is_mask].n_others; i++) inputs[n_inputs++] = mods[is_mask].others[i];
    }
    plan model = {.score_mod = mods[0].graph, .mask_mod = mods[1].graph, .n_score_others = mods[0].n_others};
    model.scale = kw_is_number(options->scale) ? kw_as_float(options->scale) : 1 / sqrt((double)query->sizes[3]);

    kw_tensors sequences[3];
    for (int i = 0; i < 3; i++) sequences[i] = kw_unbind(s, given[i]);
    kw_tensor **results = kw_alloc(s, query->sizes[0], sizeof *results);
    for (; model.batch < query->sizes[0] && kw_ok(s); model.batch++) {
        kw_scope step = kw_scope_within(s);
        for (int i = 0; i < 3; i++) {
            inputs[i] = kw_to(&step, sequences[i].at[model.batch], kw_compute_dtype(query->dtype));
            int64_t sharers = query->sizes[1] / given[i]->sizes[1];
            if (sharers > 1) inputs[i] = kw_repeat_interleave_ex(&step, inputs[i], sharers, kw_int(0), kw_none());
        }
        results[model.batch] = kw_to(&step, attend(&step, model, (kw_tensors){inputs, n_inputs}), query->dtype);
        kw_scope_close_keeping(&step, KW_TENSORS(results[model.batch]));
    }
    return kw_ok(s) ? join(s, results, query->sizes[0], query) : kw_placeholder();
}

static kw_tensor *flex_attention(kw_scope *s, kw_tensor *query, kw_tensor *key, kw_tensor *value,
                                 const kw_flex_options *given) {
    kw_flex_options options;
    READ_SIZED(options, given, scale);
    kw_scope work = kw_scope_within(s);
    kw_tensor *result = kw_placeholder();
    if (check_inputs(&work, query, key, value))
        result = attend_batch(&work, (kw_tensor *[]){query, key, value}, &options);
    kw_error_context(&work, "FlexAttention");
    kw_scope_close_keeping(&work, KW_TENSORS(result));
    return result;
}

static void init(kw_scope *s) {
    static const kw_flex_service service = {sizeof service, flex_attention};
    kw_provide(s, "flex", &service);
}

KW_PLUGIN(.name = "flex", .needs = "aten hooks meta", .init = init);
