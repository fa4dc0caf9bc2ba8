/* A vendor with two devices, an operator of its own, and kernels for an unlisted schema, an implicit composite and a
 * collective. Each kernel gives a result that tells it from what would run otherwise. */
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
    kw_register_kernel(s, "_c10d_functional::wait_tensor", key, pass_on);
}

KW_PLUGIN(.name = "duo", .needs = "cpu", .init = init);
