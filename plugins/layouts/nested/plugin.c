/* Defines the nested operators and registers the kernels. */
#include "nested.h"

static const struct {
    const char *schema, *tags;
} definitions[] = {
#include "nested.inc"
    {"aten::values(Tensor(a) self) -> Tensor(a)", ""},
};

void refuse_nested(kw_scope *s, const char *why) {
    kw_fail(s, KW_UNSUPPORTED, "%s; convert the nested tensor with unbind or to_padded_tensor first", why);
}

static void refuse(kw_call *c) {
    refuse_nested(kw_call_scope(c), "it has no kernel for nested tensors");
}

static kw_choice choose(const kw_op *op, kw_key key, const void *data) {
    (void)key, (void)data;
    if (kw_op_has_tag(op, "pointwise")) return (kw_choice){apply_pointwise, .label = "on values"};
    return (kw_choice){refuse, .label = "refused"};
}

static void register_row(kw_scope *s, const nested_row *row) {
    kw_register_kernel(s, row->op, kw_find_key(s, "NestedTensor"), row->kernel);
    kw_register_kernel(s, row->op, kw_find_key(s, "AutogradNestedTensor"), row->kernel);
    if (row->takes_dense) kw_register_kernel(s, row->op, kw_find_key(s, "CompositeImplicitAutograd"), row->kernel);
}

static void init(kw_scope *s) {
    kw_register(s, &(kw_kernel_spec){.key = kw_claim_layer(s, "NestedTensor", NULL), .choose = choose});
    kw_register(s, &(kw_kernel_spec){.key = kw_find_key(s, "AutogradNestedTensor"), .choose = choose});
    find_nested_keys(s);
    for (int64_t i = 0; i < KW_COUNT(definitions); i++) kw_define(s, definitions[i].schema, definitions[i].tags);
    const nested_row *files[] = {attention_rows, convert_rows, on_values_rows, reduction_rows};
    for (int64_t i = 0; i < KW_COUNT(files); i++) {
        for (const nested_row *row = files[i]; row->op; row++) register_row(s, row);
    }
    register_attention(s);
}

KW_PLUGIN(.name = "nested", .needs = "aten hooks", .init = init);
