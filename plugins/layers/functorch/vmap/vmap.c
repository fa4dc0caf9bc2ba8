/* The transform: wraps the mapped inputs, runs the function once, and unwraps what it gives. */
#include "batch.h"
#include "transforms.h"

#include <keyway/private/sized.h>
#include <keyway/random.h>

typedef struct mapping {
    kw_object object;
    kw_closure f;
    kw_value in_dims, out_dims;
    kw_randomness randomness;
    int64_t chunk_size;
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

kw_tensor *map_input(kw_scope *s, level *l, kw_tensor *input, int64_t dim) {
    if (!input || dim == KW_UNMAPPED) return input;
    if (!KW_CHECK(s, dim >= -input->dim && dim < input->dim, "%s has no dimension %" PRId64 " to map",
                  kw_tensor_text(s, input), dim)) {
        return input;
    }
    kw_tensor *batch = dim == 0 && input->layout == KW_STRIDED ? input : kw_movedim(s, input, dim, 0);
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

/* How many samples the mapped inputs have, or 0 if they do not agree: mapping them whole then says what is wrong. */
static int64_t count_samples(const mapping *m, kw_tensors inputs) {
    int64_t count = 0;
    for (int64_t i = 0; i < inputs.n && (m->in_dims.n <= 1 || m->in_dims.n == inputs.n); i++) {
        const kw_tensor *t = inputs.at[i];
        int64_t dim = dim_for(m->in_dims, i);
        if (!t || dim == KW_UNMAPPED) continue;
        int64_t size = dim >= -t->dim && dim < t->dim ? t->sizes[dim < 0 ? dim + t->dim : dim] : 0;
        if (size == 0 || (count && size != count)) return 0;
        count = size;
    }
    return count;
}

static kw_tensors run_in_chunks(kw_scope *s, kw_tensors inputs, void *data) {
    const mapping *m = data;
    int64_t total = count_samples(m, inputs), n_chunks = (total + m->chunk_size - 1) / m->chunk_size;
    if (n_chunks <= 1) return run_mapped(s, inputs, data);
    kw_tensors *chunks = kw_alloc(s, n_chunks, sizeof *chunks);
    kw_tensor **parts = kw_alloc(s, inputs.n + n_chunks, sizeof *parts);
    kw_object *generator = kw_default_generator(s, KW_NO_DEVICE);
    kw_random_state start = kw_generator_state(s, generator);
    for (int64_t k = 0, first = 0; k < n_chunks && kw_ok(s); k++, first += m->chunk_size) {
        for (int64_t i = 0; i < inputs.n; i++) {
            int64_t dim = dim_for(m->in_dims, i), length = k + 1 < n_chunks ? m->chunk_size : total - first;
            parts[i] =
                inputs.at[i] && dim != KW_UNMAPPED ? kw_narrow(s, inputs.at[i], dim, first, length) : inputs.at[i];
        }
        if (m->randomness == KW_RANDOMNESS_SAME) kw_generator_set_state(s, generator, start);
        chunks[k] = run_mapped(s, (kw_tensors){parts, inputs.n}, data);
        (void)KW_CHECK(s, chunks[k].n == chunks[0].n, "the function gave other outputs for chunk %" PRId64, k);
    }
    kw_tensor **outputs = kw_ok(s) ? kw_alloc(s, chunks[0].n, sizeof *outputs) : NULL;
    for (int64_t i = 0; outputs && i < chunks[0].n; i++) {
        for (int64_t k = 0; k < n_chunks; k++) parts[k] = chunks[k].at[i];
        int64_t dim = dim_for(m->out_dims, i);
        outputs[i] = parts[0] && dim != KW_UNMAPPED ? kw_cat_ex(s, (kw_tensors){parts, n_chunks}, dim) : parts[0];
    }
    return (kw_tensors){outputs, outputs ? chunks[0].n : 0};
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
    m->chunk_size = options.chunk_size;
    return (kw_closure){m->chunk_size > 0 ? run_in_chunks : run_mapped, m, &m->object};
}
