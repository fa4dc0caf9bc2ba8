/* Rules for operators that compute or move each element on its own. */
#include "rules.h"

#include <keyway/autograd.h>
#include <keyway/keyway.h>
#include <keyway/shapes.h>

static void check_same_mask(kw_scope *s, kw_tensor *a, kw_tensor *b) {
    if (!KW_CHECK(s, kw_same_ints(kw_sizes(a), kw_sizes(b)), "the masks %s and %s must match", kw_tensor_text(s, a),
                  kw_tensor_text(s, b))) {
        return;
    }
    bool are_one = a->storage == b->storage && a->offset == b->offset && kw_same_ints(kw_strides(a), kw_strides(b));
    if (!are_one) kw__assert_async_msg(s, kw_all(s, kw_eq(s, a, b)), "the masks of its tensors must match");
}

typedef struct operands {
    kw_tensor *mask;
    bool writes;  /* The call does, */
    bool written; /* to the argument at hand. */
} operands;

/* Hidden elements read 1, which divides, has a root and a logarithm, and keeps NaN out of the other gradients. */
static kw_tensor *take_operand(kw_scope *s, kw_tensor *t, void *data) {
    operands *found = data;
    if (found->writes && kw_grad_enabled(s) && kw_requires_grad(s, t)) {
        kw_fail(s, KW_UNSUPPORTED, "a write that involves a MaskedTensor cannot be differentiated; make a new tensor");
    }
    if (!is_masked(s, t)) {
        if (found->written) kw_fail(s, KW_INVALID, "cannot write masked values to the plain %s", kw_tensor_text(s, t));
        return t;
    }
    if (found->mask) check_same_mask(s, found->mask, mask_of(s, t));
    found->mask = mask_of(s, t);
    return found->written ? data_of(s, t) : filled(s, t, kw_int(1));
}

static kw_tensor *mask_result(kw_scope *s, kw_tensor *t, void *mask) {
    return with_mask(s, t, kw_expand(s, mask, kw_sizes(t)));
}

void apply_pointwise(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_schema *schema = kw_op_schema(c->op);
    operands found = {.writes = schema->writes};
    kw_value args[KW_MAX_ARGS];
    for (int i = 0; i < c->n_args; i++) {
        found.written = schema->args[i].written;
        args[i] = kw_map_tensors(s, c->args[i], take_operand, &found);
    }
    kw_hook_call(c, args);
    for (int i = 0; i < c->n_results && !schema->writes; i++) {
        c->results[i] = kw_map_tensors(s, c->results[i], mask_result, found.mask);
    }
    kw_correct_aliasing(s, c->op, c->args, c->results);
}

/* For a copy, a lazy bit, or a new tensor like the argument. */
void keep_mask(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_tensor *data = call_with_first(c, kw_tensor_value(data_of(s, self))).tensor;
    kw_return(c, with_mask(s, data, kw_to_device(s, mask_of(s, self), data->device, KW_BOOL)));
}

void select_where(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *condition = kw_arg_tensor(c, 0), *a = kw_arg_tensor(c, 1), *b = kw_arg_tensor(c, 2);
    kw_tensor *chooses_a = data_of(s, condition);
    kw_tensor *data_a = data_of(s, a), *data_b = data_of(s, b);
    kw_tensor *mask_a = mask_of(s, a), *mask_b = mask_of(s, b);
    kw_tensor *chosen_mask = kw_where(s, chooses_a, mask_a, mask_b);
    kw_tensor *mask = kw_logical_and(s, chosen_mask, mask_of(s, condition));
    kw_return(c, with_mask(s, kw_where(s, chooses_a, data_a, data_b), mask));
}

static kw_tensor *each_data(kw_scope *s, kw_tensor *t, void *unused) {
    (void)unused;
    return data_of(s, t);
}

static kw_tensor *each_mask(kw_scope *s, kw_tensor *t, void *unused) {
    (void)unused;
    return mask_of(s, t);
}

static kw_tensor *with_next_mask(kw_scope *s, kw_tensor *data, void *masks) {
    kw_tensor *const **next = masks;
    return with_mask(s, data, *(*next)++);
}

/* The mask moves as the data does. */
void move_elements(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    bool in_place = kw_op_schema(c->op)->writes;
    if (in_place && kw_grad_enabled(s) && kw_requires_grad(s, kw_arg_tensor(c, 0))) {
        kw_fail(s, KW_UNSUPPORTED, "an in-place view of a MaskedTensor cannot be differentiated; make a new view");
    }
    kw_value data = call_with_first(c, kw_map_tensors(s, c->args[0], each_data, NULL));
    kw_value masks = call_with_first(c, kw_map_tensors(s, c->args[0], each_mask, NULL));
    if (!kw_ok(s)) return;
    kw_tensor *const *next = masks.tag == KW_TAG_TENSOR ? &masks.tensor : masks.tensors;
    kw_return_value(c, kw_map_tensors(s, data, with_next_mask, &next));
    kw_correct_aliasing(s, c->op, c->args, c->results);
}

/* The mask's strides may not allow the view that the data's do. */
void reshape_elements(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_tensor *data = call_with_first(c, kw_tensor_value(data_of(s, self))).tensor;
    kw_return(c, with_mask(s, data, kw_reshape(s, mask_of(s, self), kw_sizes(data))));
}

void read_element(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    bool is_kept = kw__local_scalar_dense(s, mask_of(s, self)).i;
    if (!KW_CHECK(s, is_kept, "the element of %s is hidden by its mask", kw_tensor_text(s, self))) return;
    kw_return_value(c, kw__local_scalar_dense(s, data_of(s, self)));
}
