/* The dense CPU calls that oneDNN takes: bfloat16 products, where the processor has instructions for them. Without
 * those it widens to float32, as the CPU's kernels do. The bounds leave out calls that are too small to repay making a
 * plan. */
#include "mkldnn.h"

#include <keyway/private/cpu_state.h>

enum {
    MIN_ROWS = 2,                  /* For one row, the CPU's kernel reads the weight faster. */
    MIN_SIDE = 64,                 /* Of the second factor of a product. */
    MIN_PRODUCT_WORK = 1 << 20,    /* Multiplications for each matrix. */
    MIN_IMAGE_ELEMENTS = 1 << 15,  /* Of a convolution's input. */
    MIN_PLACES_FOR_PACKING = 1024, /* A dense weight is packed anew for each call, which its uses must repay. */
};

/* The factors are the second and third arguments. */
static bool product_pays(kw_call *c) {
    const kw_tensor *a = kw_arg_tensor(c, 1), *b = kw_arg_tensor(c, 2);
    if (a->dtype != KW_BFLOAT16 || a->dim < 2 || b->dim < 2) return false;
    int64_t rows = a->sizes[a->dim - 2], depth = b->sizes[b->dim - 2], columns = b->sizes[b->dim - 1];
    return rows >= MIN_ROWS && depth >= MIN_SIDE && columns >= MIN_SIDE &&
           (double)rows * (double)depth * (double)columns >= MIN_PRODUCT_WORK;
}

static bool convolution_pays(kw_call *c) {
    const kw_tensor *x = kw_arg_tensor(c, 0), *weight = kw_arg_tensor(c, 1);
    bool transposed = kw_arg_bool(c, 6);
    if (x->dtype != KW_BFLOAT16 || x->numel < MIN_IMAGE_ELEMENTS || x->dim != 4 || weight->dim != 4) return false;
    if (transposed || kw_arg_int(c, 8) > 1) return false;
    int64_t places = x->numel / x->sizes[1];
    kw_ints stride = kw_arg_ints(c, 3);
    for (int d = 0; d < 2 && stride.n > 0; d++) places /= stride.at[d % stride.n] ?: 1;
    return places >= MIN_PLACES_FOR_PACKING;
}

/* It goes by the weight alone, as one that the CPU's kernel has packed may no longer be read as it was. */
static bool has_bfloat16_weight(kw_call *c) {
    return kw_arg_tensor(c, 1)->dtype == KW_BFLOAT16;
}

/* The CPU's fused convolution is the faster. But the compiler passes over this plugin's kernel for a part only if it
 * has one for the whole. */
static bool never(kw_call *c) {
    (void)c;
    return false;
}

/* Its parts then come to the overrides. */
static bool take_apart(kw_call *c) {
    kw_lower(c);
    return true;
}

typedef struct override {
    const char *op;
    bool (*pays)(kw_call *c);
    onednn_kernel *attempt;
} override;

static const override overrides[] = {
    {"aten::convolution", convolution_pays, try_convolution}, {"aten::addmm", product_pays, try_addmm},
    {"prim::matmul", product_pays, try_prim_matmul},          {"fused::convolution", never},
    {"fused::linear", has_bfloat16_weight, take_apart},
};

static void run_override(kw_call *c) {
    const override *o = c->data;
    if (!o->pays(c) || !o->attempt(c)) kw_decline(c);
}

void register_overrides(kw_scope *s) {
    const kw_cpu_state_service *state = kw_cpu_state_table(s);
    if (!kw_setting_bool(s, "mkldnn", "override", true) || !state || !state->has_bfloat16) return;
    kw_key cpu = kw_find_key(s, "CPU");
    for (const override *o = overrides; o < overrides + KW_COUNT(overrides); o++) {
        kw_register(s,
                    &(kw_kernel_spec){.op = o->op, .key = cpu, .kernel = run_override, .data = o, .overrides = "cpu"});
    }
}
