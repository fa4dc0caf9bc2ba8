/* A vendor with two devices, an operator of its own, and kernels for an unlisted schema, an implicit composite and a
 * collective. Each kernel gives a result that tells it from what would run otherwise. */
#include <keyway/autograd.h>
#include <keyway/plugin.h>

static int32_t count_devices(kw_scope *s) {
    (void)s;
    return 2;
}

static void triple(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_return(c, kw_mul(s, kw_arg_tensor(c, 0), kw_scalar(s, 3)));
}

static void pass_on(kw_call *c) {
    kw_return(c, kw_arg_tensor(c, 0));
}

static void tell_version(kw_call *c) {
    kw_return_value(c, kw_int((int64_t)kw_arg_tensor(c, 0)->storage->version));
}

static void scale(kw_call *c) {
    kw_return(c, kw_mul_scalar(kw_call_scope(c), kw_arg_tensor(c, 0), c->args[1]));
}

static void like_input(kw_call *c) {
    kw_return(c, kw_empty_like(kw_call_scope(c), kw_arg_tensor(c, 0)));
}

static void seven_times(kw_scope *s, const kw_backward_call *b) {
    b->inputs[0]->grad = kw_mul_scalar(s, b->grad, kw_int(7));
}

static void attend(kw_call *c) {
    if (!kw_allocate_results(c)) return;
    for (int i = 0; i < c->n_results; i++) kw_fill_(kw_call_scope(c), kw_result(c, i), kw_int(c->n_results));
}

static void init(kw_scope *s) {
    const kw_backend *host = kw_backend_of(kw_host_device().key);
    kw_backend backend = {sizeof backend, "duo", .count = count_devices};
    backend.allocate = host->allocate;
    backend.free = host->free;
    backend.copy = host->copy;
    kw_key key = kw_add_backend(s, &backend);
    kw_define(s, "duo::triple(Tensor x) -> Tensor", NULL);
    kw_define(s, "aten::digamma(Tensor self) -> Tensor", NULL);
    kw_define(s, "duo::version(Tensor x) -> int", NULL);
    kw_register_kernel(s, "duo::version", key, tell_version);
    kw_names tripled = KW_NAMES("duo::triple", "aten::digamma", "aten::relu6", "_c10d_functional::all_reduce");
    for (int64_t i = 0; i < tripled.n; i++) kw_register_kernel(s, tripled.at[i], key, triple);
    static const kw_derivative derivative = {sizeof derivative, seven_times, ""};
    kw_define(s, "duo::scale(Tensor x, *, float by=2) -> Tensor", NULL);
    kw_register_rules(s, "duo::scale", &(kw_rules){sizeof(kw_rules), .shape = like_input});
    kw_register_kernel(s, "duo::scale", key, scale);
    kw_register_derivative(s, "duo::scale", &derivative);
    kw_register_kernel(s, "aten::_scaled_dot_product_flash_attention_for_cpu", key, attend);
    kw_register_kernel(s, "aten::_scaled_dot_product_flash_attention_for_cpu_backward", key, attend);
    kw_register_kernel(s, "_c10d_functional::wait_tensor", key, pass_on);
}

KW_PLUGIN(.name = "duo", .needs = "cpu", .init = init);
