/* The way into functionalization and out again: wrapping inputs, unwrapping outputs, and storing changed inputs. */
#include "layer.h"
#include "shared/places.h"

#include <keyway/hooks.h>
#include <keyway/private/library.h>
#include <keyway/private/transforms.h>

struct known known;

/* The distinct inputs, from `first` on, that share its storage. */
static kw_tensors aliases_of(kw_scope *s, kw_tensors inputs, list_places storages, int64_t first) {
    int64_t n = 0;
    for (int64_t i = first; i >= 0; i = storages.next[i]) n++;
    kw_tensor **found = kw_alloc(s, n, sizeof *found);
    n = 0;
    for (int64_t i = first; found && i >= 0; i = storages.next[i]) {
        if (i == first || inputs.at[i] != inputs.at[first]) found[n++] = inputs.at[i];
    }
    return (kw_tensors){found, n};
}

static kw_tensor *wrap_input(kw_scope *s, kw_tensors inputs, list_places storages, kw_tensor *const *wrappers,
                             int64_t i) {
    kw_tensor *t = inputs.at[i];
    if (!needs_wrapper(t)) return t;
    const kw_tensor *sibling = NULL;
    for (int64_t earlier = first_place(storages, t->storage); earlier >= 0 && earlier < i;
         earlier = storages.next[earlier]) {
        if (inputs.at[earlier] == t) return wrappers[earlier];
        if (needs_wrapper(inputs.at[earlier])) sibling = wrappers[earlier];
    }
    if (sibling) return wrap_on(s, t, contents_of(s, sibling), sibling);
    kw_tensors aliases = aliases_of(s, inputs, storages, i);
    return wrap_on(s, t, contents_new(s, aliases, true), NULL);
}

static kw_tensors wrap_inputs(kw_scope *s, kw_tensors inputs) {
    kw_tensor **wrappers = kw_alloc(s, inputs.n, sizeof *wrappers);
    list_places storages = index_places(s, inputs, BY_STORAGE);
    for (int64_t i = 0; i < inputs.n && kw_ok(s); i++) wrappers[i] = wrap_input(s, inputs, storages, wrappers, i);
    return (kw_tensors){wrappers, kw_ok(s) ? inputs.n : 0};
}

static kw_tensor *unwrap(kw_scope *s, kw_tensor *t);

/* A jagged tensor has no wrapper of its own, but may hold some. */
static kw_tensor *unwrap_leaves(kw_scope *s, kw_tensor *t) {
    kw_scope outside = kw_scope_within(s);
    kw_tensors leaves = kw_leaves(&outside, t);
    kw_tensor **values = kw_alloc(&outside, leaves.n, sizeof *values);
    for (int64_t i = 0; values && i < leaves.n; i++) values[i] = unwrap(&outside, leaves.at[i]);
    step_outside(&outside, 0);
    t = kw_with_leaves(&outside, t, (kw_tensors){values, leaves.n});
    kw_scope_close_keeping(&outside, KW_TENSORS(t));
    return t;
}

static kw_tensor *unwrap(kw_scope *s, kw_tensor *t) {
    if (t && t->layout == KW_JAGGED) return unwrap_leaves(s, t);
    contents *all = contents_of(s, t);
    if (!all) return t;
    kw_scope outside = kw_scope_within(s);
    step_outside(&outside, 0);
    kw_tensor *value = present_value(&outside, t, all);
    kw_scope_close_keeping(&outside, KW_TENSORS(value));
    return value;
}

/* copy_ refuses a broadcast target, whose repeats are all one location anyway. */
static void store(kw_scope *s, kw_tensor *input, contents *all) {
    for (int32_t d = 0; d < input->dim; d++) {
        if (input->strides[d] == 0 && input->sizes[d] > 1) input = kw_slice_ex(s, input, d, kw_int(0), kw_int(1), 1);
    }
    kw_copy_(s, input, contents_read(s, all, input));
}

static void restride(kw_scope *s, kw_tensor *input, const kw_tensor *wrapper) {
    if (wrapper->numel > 0 && kw_byte_end(wrapper) > input->storage->bytes) {
        kw_resize_(s, input, KW_INTS((int64_t)(kw_byte_end(wrapper) / kw_dtype_size(input->dtype)) - input->offset));
    }
    kw_as_strided__ex(s, input, kw_sizes(wrapper), kw_strides(wrapper), kw_int(wrapper->offset));
}

/* Whether the input was written to. It clears the flag, so an input that is given twice is copied back once. */
static bool take_written(contents *all, const kw_tensor *input) {
    bool written = false;
    for (source *at = all->sources; at < all->sources + all->n_sources; at++) {
        if (at->tensor != input) continue;
        written |= at->written;
        at->written = false;
    }
    return written;
}

static void write_back(kw_scope *s, kw_tensor *input, const kw_tensor *wrapper) {
    contents *all = contents_of(s, wrapper);
    if (!all) return;
    kw_scope outside = kw_scope_within(s);
    step_outside(&outside, 0);
    if (take_written(all, input)) store(&outside, input, all);
    if (!same_geometry(input, wrapper)) {
        bool stays_within = kw_is_dense(input) && input->numel > 0 && wrapper->offset >= input->offset &&
                            kw_byte_end(wrapper) <= kw_byte_end(input);
        restride(&outside, input, wrapper);
        if (all->n_writes > 0 && !stays_within) store(&outside, input, all);
    }
    kw_scope_close(&outside);
}

typedef struct pairing {
    kw_tensors inputs;
    list_places wrappers;
} pairing;

/* A view of an input that was written is taken only after that has its new numbers, so that it aliases the input. */
static bool is_view_of_written_input(const contents *all) {
    return all && all->n_sources > 0 && all->n_writes > 0 && !copies_views(all);
}

static kw_tensor *unwrap_unless_view_of_input(kw_scope *s, kw_tensor *t, void *data) {
    const pairing *pairs = data;
    int64_t i = first_place(pairs->wrappers, t);
    if (i >= 0) return pairs->inputs.at[i];
    return is_view_of_written_input(contents_of(s, t)) ? t : unwrap(s, t);
}

static kw_tensor *unwrap_view_of_input(kw_scope *s, kw_tensor *t, void *unused) {
    (void)unused;
    return is_view_of_written_input(contents_of(s, t)) ? unwrap(s, t) : t;
}

static kw_values finish(kw_scope *s, kw_tensors inputs, kw_tensors wrappers, kw_values outputs) {
    if (!KW_CHECK(s, inputs.n == wrappers.n, "there are %" PRId64 " inputs, but %" PRId64 " wrappers", inputs.n,
                  wrappers.n)) {
        return (kw_values){0};
    }
    pairing pairs = {inputs, index_places(s, wrappers, BY_TENSOR)};
    kw_value unwrapped = kw_map_tensors(s, kw_list_value(outputs), unwrap_unless_view_of_input, &pairs);
    for (int64_t i = 0; i < inputs.n && kw_ok(s); i++) write_back(s, inputs.at[i], wrappers.at[i]);
    for (int64_t i = 0; i < inputs.n && kw_ok(s); i++) {
        if (contents_of(s, wrappers.at[i])) contents_return_to_inputs(contents_of(s, wrappers.at[i]));
    }
    unwrapped = kw_map_tensors(s, unwrapped, unwrap_view_of_input, NULL);
    return (kw_values){unwrapped.list, kw_ok(s) ? outputs.n : 0};
}

static kw_values run(kw_scope *s, kw_procedure f, kw_tensors inputs, kw_view_policy views) {
    if (!KW_CHECK(s, f.call, "no function was given")) return (kw_values){0};
    kw_scope inside = kw_scope_within(s);
    enter_level(&inside, views);
    kw_tensors wrappers = wrap_inputs(&inside, inputs);
    kw_values outputs = kw_ok(&inside) ? f.call(&inside, wrappers, f.data) : (kw_values){0};
    kw_value kept = kw_value_own(&inside, kw_list_value(finish(&inside, inputs, wrappers, outputs)));
    kw_scope_close(&inside);
    kw_value held = kw_hold(s, kept);
    kw_value_release(kept);
    return (kw_values){held.list, held.n};
}

static kw_tensor *innermost(kw_tensor *t) {
    const contents *all = has_key(t, known.functionalize) ? kw_storage_slot(t->storage, known.state) : NULL;
    return all && !(t->flags & KW_REQUIRES_GRAD) ? innermost(all->base) : t;
}

static const kw_wrapped_service wrapped = {sizeof wrapped, innermost};
static const kw_functionalize_service service = {sizeof service, enter_level, wrap_inputs, unwrap, finish, run};

static void init(kw_scope *s) {
    known.functionalize = kw_claim_layer(s, "Functionalize", NULL);
    known.hollow = kw_find_key(s, "Hollow");
    known.meta = kw_find_key(s, "Meta");
    known.conjugate = kw_find_key(s, "Conjugate");
    known.negative = kw_find_key(s, "Negative");
    known.zero_tensor = kw_find_key(s, "ZeroTensor");
    known.autocast = kw_find_key(s, "Autocast");
    known.tracer = kw_find_key(s, "Tracer");
    known.batched = kw_find_key(s, "FuncTorchBatched");
    known.grad_wrapper = kw_find_key(s, "FuncTorchGradWrapper");
    const char *const autograd[] = {"Autograd", "AutogradOther", "AutogradNestedTensor", "ADInplaceOrView"};
    for (int i = 0; i < KW_COUNT(autograd); i++) known.autograd[i] = kw_find_key(s, autograd[i]);
    known.level = known.state = kw_find_slot(s, "functionalize");
    known.maker = kw_find_slot(s, "functionalize.maker");
    kw_register(s, &(kw_kernel_spec){sizeof(kw_kernel_spec), .key = known.functionalize, .choose = choose_kernel});
    kw_provide(s, "functionalize", &service);
    kw_provide(s, "wrapped", &wrapped);
}

KW_PLUGIN(.name = "functionalize", .needs = "aten hollow", .init = init);
