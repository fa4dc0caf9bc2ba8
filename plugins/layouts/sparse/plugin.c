/* Defines the sparse operators and registers the kernels. */
#include "sparse.h"

#include <string.h>

static const struct {
    const char *schema, *tags;
} definitions[] = {
#include "sparse.inc"
};

void refuse_sparse(kw_call *c, const char *why) {
    kw_fail(kw_call_scope(c), KW_UNSUPPORTED, "%s; convert the sparse tensor with to_dense first", why);
}

static void refuse(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    refuse_sparse(c, kw_format(s, "it has no kernel for %s", kw_key_name(kw_call_key(c))));
}

/* Inner tensors have no history of their own. */
static void run_row(kw_call *c) {
    kw_below_inplace_or_view(kw_call_scope(c));
    ((const sparse_row *)c->data)->kernel(c);
}

static kw_choice choose(const kw_op *op, kw_key key, const void *data) {
    (void)key, (void)data;
    static const sparse_row pointwise = {.kernel = apply_pointwise};
    return kw_op_has_tag(op, "pointwise") ? (kw_choice){run_row, &pointwise, "on values"}
                                          : (kw_choice){refuse, .label = "refused"};
}

static void register_row(kw_scope *s, const sparse_row *row) {
    char *keys = (char *)kw_format(s, "%s", row->keys ?: "Sparse SparseCsr");
    for (const char *name; kw_ok(s) && (name = strsep(&keys, " "));) {
        kw_register(s, &(kw_kernel_spec){.op = row->op, .key = kw_find_key(s, name), .kernel = run_row, .data = row});
    }
}

static void init(kw_scope *s) {
    kw_register(s, &(kw_kernel_spec){.key = kw_claim_layer(s, "Sparse", NULL), .choose = choose});
    kw_register(s, &(kw_kernel_spec){.key = kw_claim_layer(s, "SparseCsr", NULL), .choose = choose});
    find_sparse_keys(s);
    for (int64_t i = 0; i < KW_COUNT(definitions); i++) kw_define(s, definitions[i].schema, definitions[i].tags);
    const sparse_row *files[] = {access_rows, arithmetic_rows, construct_rows, copy_rows,
                                 cpu_rows,    product_rows,    reduction_rows};
    for (int64_t i = 0; i < KW_COUNT(files); i++) {
        for (const sparse_row *row = files[i]; row->op; row++) register_row(s, row);
    }
    register_derivatives(s);
}

KW_PLUGIN(.name = "sparse", .needs = "aten", .init = init);
