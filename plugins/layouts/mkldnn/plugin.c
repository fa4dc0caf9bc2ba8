/* Defines the conversions and registers the kernels. oneDNN is not opened until a call needs it. */
#include "mkldnn.h"

#include <keyway/autograd.h>

static const struct {
    const char *schema, *tags;
} definitions[] = {
#include "mkldnn.inc"
    /* The plugin "sparse" defines it too, and either may be absent. */
    {"aten::to_dense(Tensor self, ScalarType? dtype=None, *, bool? masked_grad=None) -> Tensor", "may_alias=self"},
};

/* The gradient of an mkldnn tensor is dense already. */
static void pass_gradient(kw_scope *s, const kw_backward_call *b) {
    (void)s;
    b->inputs[0]->grad = b->grad;
}

static void init(kw_scope *s) {
    static const kw_derivative conversion = {sizeof conversion, pass_gradient, ""};
    for (int64_t i = 0; i < KW_COUNT(definitions); i++) kw_define(s, definitions[i].schema, definitions[i].tags);
    kw_register_derivative(s, "aten::to_mkldnn", &conversion);
    onednn_read_settings(s);
    find_packing_slot(s);
    register_layout(s);
    register_overrides(s);
}

KW_PLUGIN(.name = "mkldnn", .needs = "aten cpu", .init = init);
