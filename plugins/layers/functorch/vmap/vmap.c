/* The transform: wraps the mapped inputs, runs the function once, and unwraps what it gives. */
#include "batch.h"
#include "transforms.h"

#include <keyway/private/sized.h>

typedef struct mapping {
    kw_object object;
    kw_closure f;
    kw_value in_dims, out_dims;
    kw_randomness randomness;
} mapping;

static void destroy_mapping(kw_object *object) {
    mapping *m = (mapping *)object;
    kw_object_release(m->f.owner);
    kw_value_release(m->in_dims);
    kw_value_release(m->out_dims);
}

static const kw_type mapping_type = {"VmapFunction", destroy_mapping};

static bool check_dims(kw_scope *s, kw_value dims, int64_t n, const char *side) {
    return KW_CHECK(s, dims.n <= 1 || dims.n == n, "vmap has %" PRIu32 " %s_dims for %" PRId64 " %sputs", dims.n, side,
                    n, side);
}

static int64_t dim_for(kw_value dims, int64_t i) {
    return dims.n == 0 ? 0 : dims.ints[dims.n == 1 ? 0 : i];
}

/* The first mapped input gives the level its size. */
static kw_tensor *map_input(kw_scope *s, level *l, kw_tensor *input, int64_t dim) {
    if (!input || dim == KW_UNMAPPED) return input;
    if (!KW_CHECK(s, dim >= -input->dim && dim < input->dim, "%s has no dimension %" PRId64 " to map",
                  kw_tensor_text(s, input), dim)) {
        return input;
    }
    kw_tensor *batch = kw_movedim(s, input, dim, 0);
    if (l->batch_size < 0) l->batch_size = batch->sizes[0];
    (void)KW_CHECK(s, batch->sizes[0] == l->batch_size, "it has %" PRId64 " samples, but an earlier one has %" PRId64,
                   batch->sizes[0], l->batch_size);
    return wrap(s, l, batch);
}

static kw_tensor *unmap_output(kw_scope *s, level *l, kw_tensor *output, int64_t dim) {
    if (!output || (!wrapper_at(l, output) && !check_not_escaped(s, output))) return NULL;
    if (dim == KW_UNMAPPED) {
        (void)KW_CHECK(s, !wrapper_at(l, output), "it differs from sample to sample, so it needs a dimension");
        return output;
    }
    kw_tensor *batch = batch_of(&(level_call){.s = s, .level = l}, output);
    return kw_wrap_dim(s, dim, batch->dim) == 0 ? batch : kw_movedim(s, batch, 0, dim);
}

typedef kw_tensor *(*converter)(kw_scope *s, level *l, kw_tensor *t, int64_t dim);

static kw_tensors convert_all(kw_scope *s, level *l, kw_tensors tensors, kw_value dims, converter convert,
                              const char *side) {
    if (!check_dims(s, dims, tensors.n, side)) return (kw_tensors){NULL, 0};
    kw_tensor **converted = kw_alloc(s, tensors.n, sizeof *converted);
    for (int64_t i = 0; i < tensors.n && kw_ok(s); i++) {
        converted[i] = convert(s, l, tensors.at[i], dim_for(dims, i));
        kw_error_context(s, "vmap's %sput %" PRId64, side, i);
    }
    return (kw_tensors){converted, kw_ok(s) ? tensors.n : 0};
}

static kw_tensors run_mapped(kw_scope *caller, kw_tensors inputs, void *data) {
    const mapping *m = data;
    kw_scope scope = kw_scope_within(caller), *s = &scope;
    level *l = level_new(s, LEVEL_VMAP);
    if (!l) return close_keeping(s, inputs);
    l->batch_size = -1;
    l->randomness = m->randomness;
    kw_tensors samples = convert_all(s, l, inputs, m->in_dims, map_input, "in");
    (void)KW_CHECK(s, l->batch_size >= 0,
                   "vmap needs an input to map, but none of the %" PRId64 " has a dimension in in_dims", inputs.n);
    kw_scope inside = kw_scope_within(s);
    enter_level(&inside, l);
    kw_tensors outputs = close_keeping(&inside, kw_apply(&inside, m->f, samples));
    return close_keeping(s, convert_all(s, l, outputs, m->out_dims, unmap_output, "out"));
}

kw_closure vmap(kw_scope *s, kw_closure f, const kw_vmap_options *given) {
    kw_vmap_options options;
    READ_SIZED(options, given, randomness);
    (void)KW_CHECK(s, options.randomness <= KW_RANDOMNESS_DIFFERENT, "%d is no kind of randomness", options.randomness);
    mapping *m = kw_object_new(s, &mapping_type, sizeof *m);
    if (!m) return f;
    kw_object_retain(f.owner);
    m->f = f;
    m->in_dims = own_ints(s, options.in_dims);
    m->out_dims = own_ints(s, options.out_dims);
    m->randomness = options.randomness;
    return (kw_closure){run_mapped, m, &m->object};
}
