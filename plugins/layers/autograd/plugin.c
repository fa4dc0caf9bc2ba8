/* Claims the autograd keys and ADInplaceOrView, and offers the service. */
#include "plan.h"

#include <keyway/private/transforms.h>

struct layer_names layer;

static const kw_autograd_service service = {
    .struct_size = sizeof service,
    .requires_grad = requires_grad,
    .set_requires_grad = set_requires_grad,
    .grad_fn_name = grad_fn_name,
    .tensor_grad = tensor_grad,
    .set_tensor_grad = set_tensor_grad,
    .retain_grad = retain_grad,
    .add_grad_hook = add_grad_hook,
    .remove_grad_hook = remove_grad_hook,
    .backward = backward,
    .gradients = gradients,
    .apply_function = apply_function,
    .set_saved_tensor_hooks = set_saved_tensor_hooks,
};

static const kw_formulas_service formulas_service = {sizeof formulas_service, record_call, has_formula, call_vjp,
                                                     record_computed};

kw_keyset find_watchers(void) {
    kw_keyset found = foreign_keys() & ~kw_keyset_of(layer.autocast);
    __atomic_store_n(&layer.watchers, found, __ATOMIC_RELAXED);
    return found;
}

kw_keyset own_keys(void) {
    return kw_keyset_of(layer.autograd) | kw_keyset_of(layer.inplace_or_view);
}

kw_keyset foreign_keys(void) {
    kw_key host = kw_host_device().key;
    kw_keyset backends = kw_keyset_below(UINT64_MAX, host);
    return ~(backends | kw_keyset_of(host) | own_keys());
}

static const char *label_of(const plan *p) {
    if (p->method == REFUSES) return "not with gradients";
    if (has_own_formula(p) || p->is_detach) return "formula";
    return p->has_decomposition || p->method == DECOMPOSES ? "decomposed" : "no derivative";
}

static kw_choice choose_for_autograd(const kw_op *op, kw_key key, const void *unused) {
    (void)key, (void)unused;
    const plan *p = plan_for(op);
    if (!p) return (kw_choice){0};
    return p->method == PASSES ? (kw_choice){kw_fallthrough} : (kw_choice){autograd_kernel, p, label_of(p)};
}

static kw_choice choose_for_inplace_or_view(const kw_op *op, kw_key key, const void *unused) {
    (void)key, (void)unused;
    const plan *p = plan_for(op);
    if (!p) return (kw_choice){0};
    if (p->is_tracked_view && !p->written_args) return (kw_choice){view_kernel, p};
    bool has_work = p->is_tracked_view || p->has_hidden_writes ||
                    (p->written_args && (p->method != PASSES || kw_op_has_tag(op, "primitive")));
    return has_work ? (kw_choice){inplace_or_view_kernel, p} : (kw_choice){kw_fallthrough};
}

static void init(kw_scope *s) {
    provide_history(s);
    prepare_nodes();
    layer.autograd = kw_claim_layer(s, "Autograd", &(kw_layer){sizeof(kw_layer), .must_be_above = "Functionalize"});
    kw_claim_layer(s, "AutogradOther", NULL);
    kw_claim_layer(s, "AutogradNestedTensor", NULL);
    /* It is always on, to refuse writes to inference tensors, which do not carry it. */
    layer.inplace_or_view = kw_claim_layer(s, "ADInplaceOrView", &(kw_layer){sizeof(kw_layer), .starts_on = true});
    layer.autocast = kw_find_key(s, "Autocast");
    layer.conjugate = kw_find_key(s, "Conjugate");
    layer.function_hooks = kw_find_key(s, "FunctionHooks");
    layer.python = kw_find_key(s, "Python");
    layer.grad_wrapper = kw_find_key(s, "FuncTorchGradWrapper");
    layer.history = kw_find_slot(s, "autograd.history");
    layer.view = kw_find_slot(s, "autograd.view");
    layer.grad = kw_find_slot(s, "autograd.grad");
    kw_register(s, &(kw_kernel_spec){sizeof(kw_kernel_spec), .key = layer.autograd, .choose = choose_for_autograd});
    kw_register(s, &(kw_kernel_spec){sizeof(kw_kernel_spec), .key = layer.inplace_or_view,
                                     .choose = choose_for_inplace_or_view});
    kw_provide(s, "autograd", &service);
    kw_provide(s, "formulas", &formulas_service);
}

KW_PLUGIN(.name = "autograd", .init = init);
