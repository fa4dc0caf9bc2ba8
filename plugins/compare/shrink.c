/* Making a suspect smaller. A change is kept if the device still differs. */
#include "compare.h"
#include "graph/draft.h"

#include <keyway/private/values.h>
#include <keyway/shapes.h>
#include <string.h>

/* In a list of integers, one up to this is more likely a stride or a dimension than a size. */
enum { LARGEST_SETTING = 4 };

/* Leaving out steps. */

typedef struct cutting {
    bool *is_used;
    int64_t *renumbered;
} cutting;

static kw_value mark_use(kw_scope *s, int64_t value, void *data) {
    (void)s;
    ((cutting *)data)->is_used[value] = true;
    return kw_ref(value);
}

static kw_value renumber(kw_scope *s, int64_t value, void *data) {
    (void)s;
    return kw_ref(((cutting *)data)->renumbered[value]);
}

/* Every value as the reference computes it, on the host. */
static kw_values all_values(kw_scope *s, suspect t) {
    int64_t n = value_count(&t);
    kw_value *every = kw_alloc(s, n, sizeof *every);
    if (!every) return (kw_values){0};
    for (int64_t i = 0; i < n; i++) every[i] = i < t.inputs.n ? kw_none() : kw_ref(i);
    t.outputs = (kw_values){every, n};
    kw_values found = run_suspect(s, &t, t.reference, false);
    for (int64_t i = 0; i < t.outputs.n && kw_ok(s); i++) {
        kw_tensor *value = i < t.inputs.n ? t.inputs.at[i] : tensor_for_caller(s, found.at[i]);
        every[i] = kw_tensor_value(value && i >= t.inputs.n ? kw_to_host(s, value) : value);
    }
    return t.outputs;
}

/* What the missing steps gave becomes inputs, and what only they used becomes outputs. */
static suspect without_steps(kw_scope *s, const suspect *t, kw_values values, int64_t first, int64_t end) {
    int64_t n_values = values.n, n_inputs = 0, n_steps = 0, n_outputs = 0;
    cutting cut = {kw_alloc(s, n_values, sizeof(bool)), kw_alloc(s, n_values, sizeof(int64_t))};
    bool *is_made = kw_alloc(s, n_values, sizeof *is_made), *is_output = kw_alloc(s, n_values, sizeof *is_output);
    kw_tensor **inputs = kw_alloc(s, n_values, sizeof(kw_tensor *));
    kw_node *steps = kw_alloc(s, t->n_steps, sizeof *steps);
    kw_value *outputs = kw_alloc(s, n_values, sizeof *outputs);
    if (!kw_ok(s)) return *t;
    for (int64_t i = 0; i < t->n_steps; i++) {
        if (i >= first && i < end) continue;
        steps[n_steps++] = t->steps[i];
        map_refs(s, kw_list_value(t->steps[i].args), mark_use, &cut);
        memset(is_made + t->steps[i].first_result, true, t->steps[i].n_results);
    }
    map_refs(s, kw_list_value(t->outputs), mark_use, &(cutting){is_output});
    for (int64_t i = 0; i < n_values; i++) {
        if (!cut.is_used[i] || is_made[i]) continue;
        inputs[n_inputs] = values.at[i].tensor ?: kw_placeholder();
        cut.renumbered[i] = n_inputs++;
    }
    for (int64_t i = 0, next = n_inputs; i < n_steps; i++) {
        int64_t old_first = steps[i].first_result;
        steps[i].args = as_values(map_refs(s, kw_list_value(steps[i].args), renumber, &cut));
        steps[i].first_result = next;
        for (int64_t old = old_first; old < old_first + steps[i].n_results; old++) {
            if (is_output[old] || !cut.is_used[old]) outputs[n_outputs++] = kw_ref(next);
            cut.renumbered[old] = next++;
        }
    }
    return (suspect){t->device, t->reference, t->is_compiled, {inputs, n_inputs}, steps, n_steps, {outputs, n_outputs}};
}

static suspect with_fewer_steps(kw_scope *s, suspect t) {
    for (int64_t width = t.n_steps / 2; width > 0 && kw_ok(s); width /= 2) {
        kw_values values = all_values(s, t);
        for (int64_t end = t.n_steps; end >= width && width < t.n_steps && kw_ok(s); end -= width) {
            suspect fewer = without_steps(s, &t, values, end - width, end);
            if (!difference_of(s, &fewer)) continue;
            t = fewer;
            values = all_values(s, t);
        }
    }
    return t;
}

/* Making sizes smaller. Dimensions of one size usually belong together, so they shrink together. */

static kw_values resized_arguments(kw_scope *s, kw_values args, int64_t from, int64_t to) {
    kw_value *changed = kw_alloc(s, args.n, sizeof *changed);
    for (int64_t i = 0; i < args.n && kw_ok(s); i++) {
        changed[i] = args.at[i];
        int64_t *ints = args.at[i].tag == KW_TAG_INTS ? kw_alloc(s, args.at[i].n, sizeof *ints) : NULL;
        for (uint32_t j = 0; j < args.at[i].n && ints; j++)
            ints[j] = args.at[i].ints[j] == from ? to : args.at[i].ints[j];
        if (ints) changed[i].ints = ints;
    }
    return (kw_values){changed, kw_ok(s) ? args.n : 0};
}

/* Dense inputs stay dense, in their own order. Others keep their strides. */
static suspect resized(kw_scope *s, suspect t, int64_t from, int64_t to) {
    kw_tensor **inputs = kw_alloc(s, t.inputs.n, sizeof(kw_tensor *));
    kw_node *steps = kw_alloc(s, t.n_steps, sizeof *steps);
    if (!kw_ok(s)) return t;
    for (int64_t i = 0; i < t.inputs.n; i++) {
        inputs[i] = t.inputs.at[i];
        for (int d = 0; d < t.inputs.at[i]->dim; d++) {
            if (t.inputs.at[i]->sizes[d] == from) inputs[i] = kw_narrow(s, inputs[i], d, 0, to);
        }
        if (inputs[i] != t.inputs.at[i] && kw_is_dense(t.inputs.at[i])) inputs[i] = kw_clone(s, inputs[i]);
    }
    for (int64_t i = 0; i < t.n_steps; i++) {
        steps[i] = t.steps[i];
        if (from > LARGEST_SETTING) steps[i].args = resized_arguments(s, steps[i].args, from, to);
    }
    t.inputs.at = inputs;
    t.steps = steps;
    return t;
}

static int64_t largest_size_below(const suspect *t, int64_t limit) {
    int64_t largest = 0;
    for (int64_t i = 0; i < t->inputs.n; i++) {
        for (int d = 0; d < t->inputs.at[i]->dim; d++) {
            int64_t size = t->inputs.at[i]->sizes[d];
            if (size < limit && size > largest) largest = size;
        }
    }
    return largest;
}

static bool differs_at_size(const suspect *t, int64_t from, int64_t to) {
    kw_scope trial = kw_scope_open();
    suspect smaller = resized(&trial, *t, from, to);
    bool differs = kw_ok(&trial) && difference_of(&trial, &smaller);
    kw_scope_close(&trial);
    return differs;
}

/* The smallest sizes come first, so that a larger one that shrinks to meet them does not take them along. */
static suspect with_smaller_sizes(kw_scope *s, suspect t, int64_t limit) {
    int64_t size = largest_size_below(&t, limit), agrees = 0, differs = size;
    if (size <= 1) return t;
    t = with_smaller_sizes(s, t, size);
    while (differs - agrees > 1) {
        int64_t tried = agrees + (differs - agrees) / 2;
        *(differs_at_size(&t, size, tried) ? &differs : &agrees) = tried;
    }
    return differs < size ? resized(s, t, size, differs) : t;
}

suspect shrunk(kw_scope *s, suspect t) {
    kw_below_layers(s);
    return with_smaller_sizes(s, with_fewer_steps(s, t), INT64_MAX);
}
