/* Differentiates one call of an operator: by its formula, or else through its decomposition. */
#include "formulas/formula.h"
#include "plan.h"

#include <keyway/private/fusing.h>

/* A kw_backward_call and the arrays that it points to. */
typedef struct call_frame {
    kw_backward_call call;
    kw_value args[KW_MAX_ARGS];
    kw_operand *inputs[KW_MAX_ARGS];
    kw_operand absent; /* For the arguments that are no tensors. */
    kw_operand *operands;
    int64_t n_inputs;
} call_frame;

static void begin_frame(call_frame *f, const plan *p, kw_operand *operands, int64_t n_inputs, int64_t n_results) {
    const kw_operand *results = operands + n_inputs;
    f->call = (kw_backward_call){p->functional,
                                 f->args,
                                 f->inputs,
                                 results,
                                 n_results,
                                 n_results > 0 ? results[0].grad : NULL,
                                 p->derivative ? p->derivative->data : NULL};
    f->absent = operand_of(NULL);
    f->operands = operands;
    f->n_inputs = n_inputs;
    for (int i = 0; i < p->functional_schema->n_args; i++) {
        f->args[i] = p->functional_schema->args[i].default_value;
        f->inputs[i] = &f->absent;
    }
}

static kw_value list_of_values(kw_scope *s, const kw_operand *items, int64_t n) {
    kw_tensor **list = kw_alloc(s, n, sizeof *list);
    for (int64_t i = 0; list && i < n; i++) list[i] = items[i].value;
    return kw_tensors_value((kw_tensors){list, list ? n : 0});
}

/* A tensor that can be differentiated against, with the operand's values. One that was not saved is an input of a
 * linear operator, so any values will do. Only a subclass can make its own kind. */
static kw_tensor *local_input(kw_scope *s, const kw_operand *input, kw_tensor *grad) {
    kw_tensor *t = input->value;
    if (!t && kw_keyset_has(grad->keys, layer.python)) {
        t = zero_grad_for(s, input, grad);
    } else if (!t) {
        t = kw_zeros_ex(s, input->sizes, input->dtype, KW_NO_LAYOUT, input->device, kw_none());
    }
    if (!input->needs_grad) return t;
    if (t->flags & KW_REQUIRES_GRAD) return kw_alias(s, t);
    t = stand_in(s, t);
    set_requires_grad(s, t, true);
    return t;
}

static kw_tensor *next_local(kw_scope *s, kw_tensor *t, void *data) {
    (void)s, (void)t;
    const kw_operand **next = data;
    return (*next)++->value;
}

/* Replaces the tensors of the frame's arguments by local inputs. */
static void localise(kw_scope *s, const plan *p, call_frame *f, kw_tensor *grad) {
    for (int64_t i = 0; i < f->n_inputs; i++) {
        if (f->operands[i].dtype != KW_NO_DTYPE) f->operands[i].value = local_input(s, &f->operands[i], grad);
    }
    FOR_EACH_BIT(i, p->single_args) f->args[i] = kw_tensor_value(f->inputs[i]->value);
    FOR_EACH_BIT(i, p->other_args) {
        const kw_operand *first = f->inputs[i];
        bool is_list = f->args[i].tag == KW_TAG_TENSORS;
        f->args[i] =
            is_list ? list_of_values(s, first, f->args[i].n) : kw_map_tensors(s, f->args[i], next_local, &first);
    }
}

/* The tensor results of the decomposition, with a place for each of the frame's. */
static kw_tensor **run_decomposition(kw_scope *s, const plan *p, const call_frame *f) {
    kw_tensor **flat = kw_alloc(s, f->call.n_results, sizeof *flat);
    kw_value results[KW_MAX_ARGS];
    kw_call c = {.scope = kw_scope_within(s),
                 .op = p->functional,
                 .args = f->args,
                 .results = results,
                 .n_args = p->functional_schema->n_args,
                 .n_results = p->functional_schema->n_results};
    kw_decompose(&c);
    int64_t n = 0;
    for (int i = 0; i < c.n_results && i < c.n_returned && kw_ok(&c.scope); i++) {
        int64_t count = p->single_results >> i & 1 ? 1 : kw_tensor_count(results[i]);
        for (int64_t j = 0; j < count && n < f->call.n_results; j++) flat[n++] = kw_retain(kw_tensor_at(results[i], j));
    }
    kw_scope_close(&c.scope);
    for (int64_t i = 0; i < n; i++) {
        if (flat[i]) kw_adopt(s, flat[i]);
    }
    return flat;
}

/* Records the decomposition, whatever the caller has switched off. Autocast has already had its say on the whole. */
static void begin_recording(kw_scope *s) {
    kw_set_inference_mode(s, false);
    kw_exclude(s, layer.inplace_or_view, false);
    kw_exclude(s, layer.autocast, true);
    set_saved_tensor_hooks(s, NULL, NULL);
}

static void differentiate_decomposition(kw_scope *s, const plan *p, call_frame *f) {
    kw_backward_options options = {sizeof options, .create_graph = kw_grad_enabled(s), .allow_unused = true};
    kw_tensor **inputs = kw_alloc(s, f->n_inputs, sizeof *inputs);
    kw_tensor **grads = kw_alloc(s, f->call.n_results, sizeof *grads);
    kw_tensor *any_grad = NULL;
    for (int64_t i = 0; i < f->call.n_results; i++) any_grad = any_grad ?: f->call.results[i].grad;
    if (!any_grad) return;
    begin_recording(s);
    localise(s, p, f, any_grad);
    kw_tensor **outputs = run_decomposition(s, p, f);
    int64_t n_inputs = 0, n_outputs = 0;
    for (int64_t i = 0; i < f->call.n_results && kw_ok(s); i++) {
        if (!f->call.results[i].grad || !outputs[i] || !requires_grad(s, outputs[i])) continue;
        grads[n_outputs] = f->call.results[i].grad;
        outputs[n_outputs++] = outputs[i];
    }
    for (int64_t i = 0; i < f->n_inputs && kw_ok(s); i++) {
        if (f->operands[i].needs_grad) inputs[n_inputs++] = f->operands[i].value;
    }
    if (n_inputs == 0) return;
    options.grad_outputs = (kw_tensors){grads, n_outputs};
    kw_tensors found = gradients(s, (kw_tensors){outputs, n_outputs}, (kw_tensors){inputs, n_inputs}, &options);
    kw_set_grad_enabled(s, options.create_graph);
    for (int64_t i = 0, next = 0; i < f->n_inputs && kw_ok(s); i++) {
        kw_operand *input = &f->operands[i];
        if (!input->needs_grad) continue;
        input->grad = found.at[next++]; /* The operator takes the input even where its decomposition does not. */
        if (!input->grad) input->grad = zero_grad_for(s, input, any_grad);
    }
}

static void differentiate(kw_scope *s, const plan *p, call_frame *f) {
    if (!kw_ok(s)) return;
    if (has_own_formula(p)) {
        p->derivative->formula(s, &f->call);
    } else if (p->has_decomposition && p->method != DECOMPOSES && !kw_op_has_tag(p->op, "random")) {
        differentiate_decomposition(s, p, f);
    } else {
        kw_fail(s, KW_UNSUPPORTED, "the derivative for %s is not implemented; give it one with kw_register_derivative",
                kw_op_name(p->op));
    }
}

static inline void frame_of_node(kw_scope *s, const node *n, kw_operand *operands, call_frame *frame) {
    const plan *p = (const plan *)n->kind;
    const kw_value *kept = node_values(n);
    begin_frame(frame, p, operands, n->n_inputs, n->n_outputs);
    kw_operand *next = operands;
    for (int i = 0; i < p->schema->n_args; i++) {
        kw_value v = p->single_args >> i & 1 ? kw_tensor_value(next->value) : *kept++;
        frame->args[i] = v.tag == KW_TAG_REF ? list_of_values(s, next, v.i) : v;
        int64_t count = p->single_args >> i & 1 ? 1 : kw_tensor_count(frame->args[i]);
        if (count > 0) frame->inputs[i] = next;
        next += count;
    }
}

static void differentiate_node(kw_scope *s, const node *n, kw_operand *operands) {
    call_frame f;
    frame_of_node(s, n, operands, &f);
    differentiate(s, (const plan *)n->kind, &f);
}

kw_value saved_argument(kw_scope *s, const node *n, kw_operand *operands, int32_t position) {
    call_frame f;
    frame_of_node(s, n, operands, &f);
    return kw_hold(s, f.args[position]);
}

typedef struct node_call {
    const node *node;
    const kw_operand *operands;
} node_call;

/* The inputs are each operand's value and then its gradient. The outputs are the gradients of the node's inputs. */
static void differentiate_stand_ins(kw_scope *s, const kw_value *inputs, kw_value *outputs, void *data) {
    const node_call *real = data;
    const node *n = real->node;
    kw_operand *operands = kw_alloc(s, n->n_inputs + n->n_outputs, sizeof *operands);
    if (!operands) return;
    for (size_t i = 0; i < n->n_inputs + n->n_outputs; i++) {
        operands[i] = real->operands[i];
        operands[i].value = inputs[2 * i].tensor;
        operands[i].grad = inputs[2 * i + 1].tensor;
        operands[i].device = kw_resolve_device(s, KW_NO_DEVICE);
    }
    differentiate_node(s, n, operands);
    for (uint32_t i = 0; i < n->n_inputs; i++) outputs[i] = kw_tensor_value(operands[i].grad);
}

static bool differentiate_fused(kw_scope *s, const node *n, kw_operand *operands) {
    size_t n_operands = n->n_inputs + n->n_outputs;
    bool is_large = false;
    for (size_t i = 0; i < n_operands; i++) is_large |= repays_fusing(volume(operands[i].sizes));
    kw_value *inputs =
        is_large && !kw_grad_enabled(s) ? kw_alloc(s, 2 * n_operands + n->n_inputs, sizeof *inputs) : NULL;
    if (!inputs) return false;
    for (size_t i = 0; i < n_operands; i++) {
        inputs[2 * i] = kw_tensor_value(operands[i].value);
        inputs[2 * i + 1] = kw_tensor_value(operands[i].grad);
    }
    kw_fusing job = {differentiate_stand_ins,
                     &(node_call){n, operands},
                     {inputs, 2 * (int64_t)n_operands},
                     inputs + 2 * n_operands,
                     n->n_inputs,
                     .skips_checks = true};
    if (!run_fused(s, &job)) return false;
    for (uint32_t i = 0; i < n->n_inputs; i++) operands[i].grad = job.outputs[i].tensor;
    return true;
}

void differentiate_call(kw_scope *s, const node *n, kw_operand *operands) {
    if (!((const plan *)n->kind)->is_fusible || !differentiate_fused(s, n, operands))
        differentiate_node(s, n, operands);
}

static const plan *checked_plan(kw_scope *s, const kw_op *op) {
    if (!KW_CHECK(s, op && kw_op_schema(op), "no operator with a schema was given")) return NULL;
    const plan *p = plan_for(op);
    if (!p) kw_fail(s, KW_OUT_OF_MEMORY, "no memory for the plan of %s", kw_op_name(op));
    return p;
}

bool has_formula(kw_scope *s, const kw_op *op) {
    const plan *p = checked_plan(s, op);
    return p && (has_own_formula(p) || p->method == PASSES);
}

static kw_operand valued_operand(kw_tensor *t) {
    kw_operand made = operand_of(t);
    made.value = t;
    return made;
}

kw_tensors call_vjp(kw_scope *outer, const kw_op *op, const kw_value *args, kw_tensors results, kw_tensors grads,
                    const bool *needs_grad) {
    const plan *p = checked_plan(outer, op);
    if (!p || !KW_CHECK(outer, grads.n == results.n, "there are %" PRId64 " results, but %" PRId64 " gradients",
                        results.n, grads.n)) {
        return (kw_tensors){0};
    }
    int64_t n_inputs = 0;
    for (int i = 0; i < p->schema->n_args; i++) n_inputs += kw_tensor_count(args[i]);
    kw_tensor **answers = kw_alloc(outer, n_inputs, sizeof *answers);
    kw_operand *operands = kw_alloc(outer, n_inputs + results.n, sizeof *operands);
    if (!kw_ok(outer)) return (kw_tensors){0};
    bool has_grad = false;
    for (int64_t i = 0; i < results.n; i++) {
        operands[n_inputs + i] = valued_operand(results.at[i]);
        if (is_differentiable(p, results, i)) operands[n_inputs + i].grad = grads.at[i];
        has_grad |= operands[n_inputs + i].grad != NULL;
    }
    call_frame f;
    begin_frame(&f, p, operands, n_inputs, results.n);
    for (int64_t i = 0, next = 0; i < p->schema->n_args; i++) {
        f.args[i] = args[i];
        if (kw_tensor_count(args[i]) > 0) f.inputs[i] = &operands[next];
        for (int64_t j = 0; j < kw_tensor_count(args[i]); j++, next++) {
            kw_tensor *t = kw_tensor_at(args[i], j);
            operands[next] = valued_operand(t);
            operands[next].needs_grad = needs_grad[next] && t && kw_is_inexact(t->dtype);
        }
    }
    kw_scope scope = kw_scope_within(outer), *s = &scope;
    if (has_grad && p->method != PASSES) differentiate(s, p, &f);
    for (int64_t i = 0; i < n_inputs; i++) {
        if (operands[i].needs_grad && operands[i].grad) answers[i] = kw_retain(conformed_grad(s, &operands[i]));
    }
    kw_scope_close(s);
    for (int64_t i = 0; i < n_inputs; i++) {
        if (answers[i]) kw_adopt(outer, answers[i]);
    }
    return (kw_tensors){answers, kw_ok(outer) ? n_inputs : 0};
}
