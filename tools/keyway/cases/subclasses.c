/* --under fake, two and logging: the inputs are wrapped, and the outputs unwrapped. */
#include "case.h"

#include <keyway/autograd.h>
#include <keyway/fake.h>
#include <keyway/func.h>
#include <keyway/keyway.h>
#include <keyway/logging.h>
#include <keyway/two.h>
#include <stdlib.h>

/* The edge between plain tensors and wrappers, which gradients cross the other way. */
typedef struct border {
    kw_object object;
    const kw_subclass *subclass;
    void *context; /* The wrappers'. */
    bool is_two;
} border;

static void destroy_border(kw_object *object) {
    kw_object_release(((border *)object)->context);
}

static border *new_border(kw_scope *s, const kw_subclass *subclass, void *context, bool is_two) {
    static const kw_type type = {"Border", destroy_border};
    border *made = kw_object_new(s, &type, sizeof *made);
    if (made) *made = (border){made->object, subclass, kw_object_retain(context), is_two};
    return made;
}

static kw_tensor *unwrapped(kw_scope *s, const border *b, kw_tensor *t) {
    if (!kw_is_instance(s, t, b->subclass)) return t;
    return b->is_two ? kw_two_agreed(s, t) : kw_parts_of(s, t)->inner.at[0];
}

/* Takes a plain tensor and a wrapper of it, and gives another such wrapper. */
static kw_tensors enter_forward(kw_scope *s, kw_function_context *context, kw_tensors inputs) {
    (void)context;
    const kw_parts *parts = kw_parts_of(s, inputs.at[1]);
    return kw_outputs(s, KW_TENSORS(parts ? kw_wrap(s, *parts) : NULL));
}

static kw_tensors enter_backward(kw_scope *s, kw_function_context *context, kw_tensors grads) {
    return kw_outputs(s, KW_TENSORS(unwrapped(s, (border *)context->state, grads.at[0]), NULL));
}

static kw_tensors leave_forward(kw_scope *s, kw_function_context *context, kw_tensors inputs) {
    return kw_outputs(s, KW_TENSORS(kw_detach(s, unwrapped(s, (border *)context->state, inputs.at[0]))));
}

static kw_tensors leave_backward(kw_scope *s, kw_function_context *context, kw_tensors grads) {
    const border *b = (border *)context->state;
    kw_tensor *grad = kw_clone(s, grads.at[0]);
    return kw_outputs(
        s, KW_TENSORS(b->is_two ? kw_two_tensor(s, grad, kw_clone(s, grad)) : kw_logging_tensor(s, grad, b->context)));
}

static kw_tensor *cross(kw_scope *s, const kw_function *function, border *b, kw_tensors inputs) {
    return kw_output(s, kw_apply_function(s, function, &b->object, inputs), 0);
}

static kw_tensor *leave(kw_scope *s, kw_tensor *t, void *data) {
    static const kw_function function = {sizeof function, "Unwrap", leave_forward, leave_backward};
    border *b = data;
    bool has_history = kw_is_instance(s, t, b->subclass) && kw_requires_grad(s, t);
    return has_history ? cross(s, &function, b, KW_TENSORS(t)) : unwrapped(s, b, t);
}

static kw_values call_wrapped(kw_scope *s, const case_function *inner, border *b, kw_tensors inputs,
                              kw_tensor **wrappers) {
    static const kw_function function = {sizeof function, "Wrap", enter_forward, enter_backward};
    for (int64_t i = 0; i < inputs.n && kw_ok(s); i++) {
        if (kw_requires_grad(s, inputs.at[i]))
            wrappers[i] = cross(s, &function, b, KW_TENSORS(inputs.at[i], wrappers[i]));
    }
    kw_values outputs = call_case(s, inner, (kw_tensors){wrappers, inputs.n});
    return kw_ok(s) ? (kw_values){kw_map_tensors(s, kw_list_value(outputs), leave, b).list, outputs.n} : (kw_values){0};
}

/* A view of `t` with the lazy bits of `like` toggled. */
static kw_tensor *toggled(kw_scope *s, kw_tensor *t, const kw_tensor *like) {
    if (kw_keyset_has(like->keys, kw_find_key(s, "Conjugate"))) t = kw__conj(s, t);
    return kw_keyset_has(like->keys, kw_find_key(s, "Negative")) ? kw__neg_view(s, t) : t;
}

/* A TwoTensor of the whole storage of `t`, and a copy. */
static kw_tensor *paired_storage(kw_scope *s, kw_tensor *t) {
    int64_t length = (int64_t)(t->storage->bytes / kw_dtype_size(t->dtype));
    kw_tensor *stored = toggled(s, kw_detach(s, t), t);
    kw_tensor *whole = kw_as_strided_ex(s, stored, KW_INTS(length), KW_INTS(1), kw_int(0));
    return kw_two_tensor(s, whole, kw_clone(s, whole));
}

static kw_tensor *paired_input(kw_scope *s, kw_tensor *t, const kw_tensor *storages) {
    const kw_parts *parts = kw_parts_of(s, storages);
    if (!parts) return kw_placeholder();
    kw_tensor *twin = kw_as_strided_ex(s, parts->inner.at[1], kw_sizes(t), kw_strides(t), kw_int(t->offset));
    return kw_two_tensor(s, t, toggled(s, twin, t));
}

kw_values run_under_two(kw_scope *s, const case_function *inner, kw_tensors inputs) {
    kw_tensor **wrappers = kw_alloc(s, inputs.n, sizeof *wrappers);
    kw_tensor **storages = kw_alloc(s, inputs.n, sizeof *storages); /* At the first input on each. */
    if (!kw_two_table(s)) return (kw_values){0};
    for (int64_t i = 0; i < inputs.n; i++) {
        int64_t first = 0;
        while (inputs.at[first]->storage != inputs.at[i]->storage) first++;
        if (first == i) storages[i] = paired_storage(s, inputs.at[i]);
        wrappers[i] = paired_input(s, inputs.at[i], storages[first]);
    }
    const kw_two_service *two = kw_two_table(s);
    kw_values outputs = call_wrapped(s, inner, new_border(s, two ? two->subclass : NULL, NULL, true), inputs, wrappers);
    for (int64_t i = 0; i < inputs.n && kw_ok(s); i++) {
        if (storages[i]) kw_two_agreed(s, storages[i]);
    }
    return outputs;
}

/* Ends the guards of `inner`, and gives `values` to the scope around it. */
static kw_values close_with_values(kw_scope *inner, kw_values values) {
    kw_scope *outer = inner->parent;
    kw_value owned = kw_value_own(inner, kw_list_value(values));
    kw_scope_close(inner);
    kw_value held = kw_hold(outer, owned);
    kw_value_release(owned);
    return (kw_values){held.list, held.n};
}

static void close_stream(void *stream) {
    fclose(stream);
}

/* The wrappers pass every call on in silence, and the mode writes them to the reply's "log". */
kw_values run_under_logging(kw_scope *s, const case_function *inner, kw_tensors inputs) {
    kw_tensor **wrappers = kw_alloc(s, inputs.n, sizeof *wrappers);
    kw_logger *silent = kw_logger_new(s, NULL, false);
    for (int64_t i = 0; i < inputs.n && kw_ok(s); i++) wrappers[i] = kw_logging_tensor(s, inputs.at[i], silent);
    if (!kw_ok(s)) return (kw_values){0};
    border *b = new_border(s, kw_logging_table(s)->subclass, silent, false);

    char *text = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&text, &length);
    if (!stream) kw_fail(s, KW_OUT_OF_MEMORY, "no memory for the log");
    kw_scope logged = kw_scope_within(s);
    if (stream) kw_defer(&logged, close_stream, stream);
    kw_enter_logging_mode(&logged, kw_logger_new(&logged, stream, false));
    kw_values outputs = close_with_values(&logged, call_wrapped(&logged, inner, b, inputs, wrappers));
    if (text) json_object_set_new(inner->c->reply, "log", json_string(text));
    free(text);
    return outputs;
}

/* The reply then tells aliases by the fake storages, which have no data to show. */
static void replace_storage(const loaded_case *c, const kw_tensor *real, const kw_tensor *fake) {
    for (int64_t i = 0; i < c->n_storages; i++) {
        if (c->storages[i].storage != real->storage) continue;
        c->storages[i].storage = kw_object_retain(fake->storage);
        kw_object_release(real->storage);
    }
}

kw_values run_under_fake(kw_scope *s, const case_function *inner, kw_tensors inputs) {
    kw_tensor **fakes = kw_alloc(s, inputs.n, sizeof *fakes);
    kw_fake_mode *mode = kw_fake_mode_new(s);
    for (int64_t i = 0; i < inputs.n && kw_ok(s); i++) {
        if (kw_requires_grad(s, inputs.at[i])) {
            kw_fail(s, KW_UNSUPPORTED, "no gradient can flow from fake tensors to the real inputs[%" PRId64 "]", i);
        }
        fakes[i] = kw_to_fake(s, mode, inputs.at[i], KW_NO_DEVICE);
        if (kw_ok(s)) replace_storage(inner->c, inputs.at[i], fakes[i]);
    }
    kw_scope faked = kw_scope_within(s);
    kw_enter_fake_mode(&faked, mode);
    return close_with_values(&faked, call_case(&faked, inner, (kw_tensors){fakes, inputs.n}));
}
