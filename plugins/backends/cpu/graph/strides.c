/* Moving between the strides that steps prefer and those that the graph expects. */
#include "steps.h"

void cpu_channels_last(kw_ints sizes, int channels, int64_t *strides) {
    int64_t stride = sizes.at[channels];
    strides[channels] = 1;
    for (int64_t d = sizes.n - 1; d >= 0; d--) {
        if (d == channels) continue;
        strides[d] = stride;
        stride *= sizes.at[d];
    }
}

kw_tensor *cpu_with_strides(kw_scope *s, kw_tensor *t, const int64_t *strides) {
    bool has_them = true;
    for (int d = 0; d < t->dim; d++) has_them &= t->sizes[d] == 1 || t->strides[d] == strides[d];
    if (has_them) return t;
    kw_tensor *copy = kw_tensor_new(s, t->device, t->dtype, kw_sizes(t), strides);
    cpu_assign(s, copy, t);
    return copy;
}

typedef struct restride {
    cpu_step step;
    kw_tensor *example;
} restride;

static void destroy_restride(kw_object *object) {
    kw_release(((restride *)object)->example);
}

/* A tensor that stands in for another is dense and has its storage to itself, so a view of it is as good as a copy. */
static kw_tensor *run_restride(kw_scope *s, const cpu_step *step, kw_tensor *x, kw_tensor *unused) {
    (void)unused;
    const kw_tensor *example = ((const restride *)step)->example;
    x = cpu_with_strides(s, x, example->strides);
    if (kw_same_ints(kw_strides(x), kw_strides(example))) return x;
    return kw_tensor_on(s, x->storage, x->dtype, kw_sizes(x), example->strides, x->offset);
}

cpu_step *cpu_restride_step(kw_scope *s, const kw_tensor *example) {
    static const kw_type type = {CPU_STEP_TYPE, destroy_restride};
    restride *r = kw_object_new(s, &type, sizeof *r);
    if (!r) return NULL;
    r->step.run = run_restride;
    r->example = kw_retain(example);
    return &r->step;
}
