/* Defines the quantized operators and registers the kernels. */
#include "quantized.h"

static const struct {
    const char *schema, *tags;
} definitions[] = {
#include "quantized.inc"
};

void refuse_quantized(kw_call *c, const char *why) {
    kw_fail(kw_call_scope(c), KW_UNSUPPORTED, "%s; convert the quantized tensor with dequantize first", why);
}

static void refuse(kw_call *c) {
    refuse_quantized(c, kw_format(kw_call_scope(c), "it has no kernel for %s", kw_key_name(kw_call_key(c))));
}

/* The data is the kernel. Inner tensors have no history of their own. */
static void run_on_inner(kw_call *c) {
    kw_below_inplace_or_view(kw_call_scope(c));
    ((kw_kernel)c->data)(c);
}

static kw_choice choose(const kw_op *op, kw_key key, const void *data) {
    (void)key, (void)data;
    kw_kernel kernel = rearranging_kernel(op);
    return kernel ? (kw_choice){run_on_inner, kernel, "on integers"} : (kw_choice){refuse, .label = "refused"};
}

static void register_row(kw_scope *s, const quantized_row *row) {
    if (row->key && !*row->key) {
        kw_register_rules(s, row->op, &(kw_rules){.decomposition = row->kernel});
        return;
    }
    kw_key key = kw_find_key(s, row->key ?: "Quantized");
    kw_register(s, &(kw_kernel_spec){.op = row->op, .key = key, .kernel = run_on_inner, .data = row->kernel});
}

static void init(kw_scope *s) {
    kw_register(s, &(kw_kernel_spec){.key = kw_claim_layer(s, "Quantized", NULL), .choose = choose});
    find_quantized_key(s);
    for (int64_t i = 0; i < KW_COUNT(definitions); i++) kw_define(s, definitions[i].schema, definitions[i].tags);
    const quantized_row *files[] = {construct_rows, cpu_rows, decomposed_rows, product_rows, rearrange_rows};
    for (int64_t i = 0; i < KW_COUNT(files); i++) {
        for (const quantized_row *row = files[i]; row->op; row++) register_row(s, row);
    }
}

KW_PLUGIN(.name = "quantized", .needs = "aten", .init = init);
