/* The layers together, under both presets. */
#include "procedures.h"

#include <keyway/autocast.h>
#include <keyway/func.h>
#include <keyway/inspect.h>
#include <keyway/named.h>
#include <string.h>

TestSuite(order, .fini = close_scope);

static const char reference[] = "[keys]\npriority = reference\n";

static struct {
    kw_names order;
    bool seen[32];
    int64_t running[256]; /* The place in `order` of each kernel under way, or -1. */
    int depth;
} watch;

static void check_hop(kw_call *c, kw_hop hop, const kw_entry_info *entry, void *unused) {
    (void)entry, (void)unused;
    if (hop == KW_HOP_RETURN) {
        watch.depth--;
        return;
    }
    const char *key = kw_key_name(kw_call_key(c));
    int64_t place = watch.order.n - 1;
    while (place >= 0 && strcmp(watch.order.at[place], key) != 0) place--;
    if (place >= 0) watch.seen[place] = true;
    if (place >= 0 && hop == KW_HOP_REDISPATCH) {
        cr_expect_gt(place, watch.running[watch.depth - 1], "%s reached %s too late", kw_op_name(c->op), key);
    }
    watch.running[watch.depth++] = place;
}

static kw_tensors squared(kw_scope *s, kw_tensors x, void *unused) {
    (void)unused;
    return kw_outputs(s, KW_TENSORS(kw_sum(s, kw_mul(s, x.at[0], x.at[0]))));
}

PROCEDURE(through_every_layer) {
    kw_tensor *zero = kw__efficientzerotensor(s, KW_INTS(1));
    kw_tensor *y = kw_add(s, kw__neg_view(s, kw_conj(s, x[0])), zero);
    kw_tensor *one = kw_ones(s, KW_INTS(1, 1));
    kw_mm(s, one, one);
    return GIVE(kw_add_(s, y, x[1]));
}

static kw_values functionalized(kw_scope *s, kw_tensors inputs, void *unused) {
    (void)unused;
    return kw_functionalize(s, through_every_layer, inputs, KW_REPLAY_VIEWS);
}

static void expect_order(kw_names order) {
    static const kw_mode mode = {sizeof mode, "forwarding", .dispatch = kw_hook_forward};
    kw_tensor *z = TENSOR(KW_COMPLEX64, KW_INTS(1), 1, 2);
    kw_tensor *named = kw_refine_names(s, VECTOR(1), KW_DIMNAMES(s, "N"));
    watch.order = order;
    kw_registration *observer = kw_observe(s, check_hop, NULL);
    kw_scope layers = kw_scope_within(s);
    kw_push_mode(&layers, &mode, NULL);
    kw_override_kernel(&layers, kw_find_op(&layers, "aten::add.Tensor"), kw_find_key(s, "CPU"), kw_hook_forward, NULL);
    kw_set_autocast(&layers, kw_host_device(), KW_BFLOAT16);
    kw_graph *graph = kw_jit_trace(&layers, (kw_procedure){functionalized}, KW_TENSORS(z, z), NULL);
    kw_tensor *y = only(kw_call_graph(&layers, KW_TENSORS(z, z), graph));
    kw_add(&layers, named, named);
    kw_set_autocast(&layers, kw_host_device(), KW_NO_DTYPE);
    kw_apply(&layers, kw_func_vmap(&layers, (kw_closure){squared}, NULL), KW_TENSORS(z));
    kw_scope_close_keeping(&layers, KW_TENSORS(y));
    kw_unregister(observer);
    EXPECT_NUMBERS(y, 0, 4);
    for (int64_t i = 0; i < order.n; i++) cr_expect(watch.seen[i], "no call reached %s", order.at[i]);
}

Test(order, calls_follow_the_pytorch_preset) {
    start_runtime();
    expect_order(KW_NAMES("PythonDispatcher", "PythonTLSSnapshot", "FuncTorchVmapMode", "AutocastCPU", "Tracer",
                          "AutogradCPU", "ADInplaceOrView", "ZeroTensor", "Negative", "Conjugate", "Named",
                          "Functionalize", "Python", "CPU"));
}

Test(order, calls_follow_the_reference_preset) {
    start_with_config(reference);
    expect_order(KW_NAMES("PythonTLSSnapshot", "PythonDispatcher", "FuncTorchVmapMode", "Functionalize", "Named",
                          "Conjugate", "Negative", "ZeroTensor", "ADInplaceOrView", "AutogradCPU", "Tracer",
                          "AutocastCPU", "Python", "CPU"));
}

PROCEDURE(square_in_place) {
    kw_tensor *y = kw_clone(s, x[0]);
    return GIVE(kw_mul_(s, y, x[0]));
}

Test(order, each_layer_alone_is_right_under_reference) {
    start_with_config(reference);
    kw_tensors x = KW_TENSORS(VECTOR(2, 3));
    EXPECT_NUMBERS(only(kw_functionalize(s, square_in_place, x, KW_REPLAY_VIEWS)), 4, 9);
    EXPECT_NUMBERS(only(kw_call_graph(s, x, kw_jit_trace(s, square_in_place, x, NULL))), 4, 9);
    EXPECT_NUMBERS(only(kw_call_graph(s, x, kw_make_fx(s, square_in_place, x, NULL))), 4, 9);
    EXPECT_NUMBERS(kw_output(s, kw_apply(s, kw_func_vmap(s, (kw_closure){squared}, NULL), x), 0), 4, 9);
    EXPECT_NUMBERS(kw_output(s, kw_apply(s, kw_func_grad(s, (kw_closure){squared}, NULL), x), 0), 4, 6);
    EXPECT_NUMBERS(kw_mul(s, kw__neg_view(s, x.at[0]), x.at[0]), -4, -9);
    leaf(x.at[0]);
    kw_backward(s, kw_sum(s, only(square_in_place.call(s, x, NULL))));
    EXPECT_NUMBERS(kw_tensor_grad(s, x.at[0]), 4, 6);
}

Test(order, autocast_alone_is_right_under_reference_and_fails_with_autograd) {
    start_with_config(reference);
    kw_tensor *x = TENSOR(KW_FLOAT32, KW_INTS(1, 1), 3);
    kw_tensor *want = TENSOR(KW_BFLOAT16, KW_INTS(1, 1), 9);
    kw_set_autocast(s, kw_host_device(), KW_BFLOAT16);
    EXPECT_TENSOR(kw_mm(s, x, x), want, 0);
    kw_mm(s, leaf(x), x);
    EXPECT_ERROR(KW_UNSUPPORTED, "Autocast", "Autograd");
}

Test(order, autograd_under_functionalization_names_both) {
    start_with_config(reference);
    kw_aot_new(s, square_in_place, KW_TENSORS(leaf(VECTOR(2, 3))), NULL);
    EXPECT_ERROR(KW_UNSUPPORTED, "Functionalize", "Autograd", "priority");
}
