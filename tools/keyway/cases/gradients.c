/* Cases with "grad_outputs": runs backward from the outputs, and replies with the inputs' gradients. */
#include "case.h"

#include <keyway/autograd.h>
#include <keyway/ops.h>

/* An output with no gradient given, or with no history, adds nothing. */
static kw_tensors gradients_of(kw_scope *s, const loaded_case *c, kw_values outputs, kw_tensors leaves) {
    json_t *given = json_object_get(c->json, "grad_outputs");
    require_array(s, given, "grad_outputs");
    KW_CHECK(s, (int64_t)json_array_size(given) == outputs.n, "there are %" PRId64 " outputs, but %zu grad_outputs",
             outputs.n, json_array_size(given));
    kw_tensor **roots = kw_alloc(s, outputs.n, sizeof *roots);
    kw_tensor **seeds = kw_alloc(s, outputs.n, sizeof *seeds);
    int64_t n = 0;
    for (int64_t i = 0; i < outputs.n && kw_ok(s); i++) {
        seeds[n] = read_tensor(s, json_array_get(given, i), c->device);
        roots[n] = outputs.at[i].tag == KW_TAG_TENSOR ? outputs.at[i].tensor : NULL;
        n += seeds[n] && roots[n] && kw_requires_grad(s, roots[n]);
        kw_error_context(s, "grad_outputs[%" PRId64 "]", i);
    }
    if (leaves.n == 0) return leaves;
    kw_backward_options options = {sizeof options, {seeds, n}, .allow_unused = true};
    return kw_gradients(s, (kw_tensors){roots, n}, leaves, &options);
}

kw_values run_with_gradients(kw_scope *s, const case_function *inner, kw_tensors inputs) {
    kw_tensor **leaves = kw_alloc(s, inputs.n, sizeof *leaves);
    int64_t n_leaves = 0;
    for (int64_t i = 0; i < inputs.n && kw_ok(s); i++) {
        if (kw_requires_grad(s, inputs.at[i])) leaves[n_leaves++] = inputs.at[i];
    }
    kw_values outputs = call_case(s, inner, inputs);
    kw_tensors grads = gradients_of(s, inner->c, outputs, (kw_tensors){leaves, n_leaves});
    json_t *list = adopt_json(s, json_array());
    for (int64_t i = 0; i < grads.n; i++) {
        kw_tensor *grad = grads.at[i] ?: kw_zeros_like(s, leaves[i]);
        json_array_append(list,
                          adopt_json(s, tensor_json(s, grad->layout == KW_STRIDED ? grad : kw_to_dense(s, grad))));
    }
    json_object_set(inner->c->reply, "grads", list);
    return outputs;
}
