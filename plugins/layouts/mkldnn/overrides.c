/* The dense CPU calls that oneDNN takes, because it is faster on them in tools/bench/mkldnn.c. The bounds leave out
 * calls that are too small to repay making a plan. */
#include "mkldnn.h"

#include <keyway/private/cpu_state.h>

enum {
    MIN_SIDE = 64,                 /* Of the second factor of a product. */
    MIN_PRODUCT_WORK = 1 << 20,    /* Multiplications for each matrix. */
    MIN_IMAGE_ELEMENTS = 1 << 15,  /* Of a convolution's input. */
    MIN_DEPTHWISE_CHANNELS = 32,   /* oneDNN's vectors run along the channels. */
    MIN_PLACES_FOR_PACKING = 1024, /* A dense weight is packed anew for each call, which its uses must repay. */
};

/* Without bfloat16 instructions, oneDNN widens to float32 as the CPU's kernels do. */
static bool is_native_bfloat16(kw_call *c, const kw_tensor *t) {
    const kw_cpu_state_service *cpu = t->dtype == KW_BFLOAT16 ? kw_cpu_state_table(kw_call_scope(c)) : NULL;
    return cpu && cpu->has_bfloat16;
}

/* The factors are the second and third arguments. */
static bool product_pays(kw_call *c) {
    const kw_tensor *a = kw_arg_tensor(c, 1), *b = kw_arg_tensor(c, 2);
    if (!is_native_bfloat16(c, a) || a->dim < 2 || b->dim < 2) return false;
    int64_t rows = a->sizes[a->dim - 2], depth = b->sizes[b->dim - 2], columns = b->sizes[b->dim - 1];
    return depth >= MIN_SIDE && columns >= MIN_SIDE &&
           (double)rows * (double)depth * (double)columns >= MIN_PRODUCT_WORK;
}

static bool convolution_pays(kw_call *c) {
    const kw_tensor *x = kw_arg_tensor(c, 0), *weight = kw_arg_tensor(c, 1);
    bool transposed = kw_arg_bool(c, 6);
    if (x->numel < MIN_IMAGE_ELEMENTS || x->dim != 4 || weight->dim != 4 || transposed) return false;
    int64_t channels = x->sizes[1], groups = kw_arg_int(c, 8);
    if (groups > 1) return groups == channels && groups == weight->sizes[0] && groups >= MIN_DEPTHWISE_CHANNELS;
    int64_t places = x->numel / channels;
    kw_ints stride = kw_arg_ints(c, 3);
    for (int d = 0; d < 2 && stride.n > 0; d++) places /= stride.at[d % stride.n] ?: 1;
    return is_native_bfloat16(c, x) && places >= MIN_PLACES_FOR_PACKING;
}

typedef struct override {
    const char *op;
    bool (*pays)(kw_call *c);
    onednn_kernel *attempt;
} override;

static const override overrides[] = {
    {"aten::convolution", convolution_pays, try_convolution},
    {"aten::addmm", product_pays, try_addmm},
    {"prim::matmul", product_pays, try_prim_matmul},
};

static void run_override(kw_call *c) {
    const override *o = c->data;
    if (!o->pays(c) || !o->attempt(c)) kw_decline(c);
}

void register_overrides(kw_scope *s) {
    if (!kw_setting_bool(s, "mkldnn", "override", true)) return;
    kw_key cpu = kw_find_key(s, "CPU");
    for (const override *o = overrides; o < overrides + KW_COUNT(overrides); o++) {
        kw_register(s,
                    &(kw_kernel_spec){.op = o->op, .key = cpu, .kernel = run_override, .data = o, .overrides = "cpu"});
    }
}
