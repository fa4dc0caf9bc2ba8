/* A vendor whose collectives are real: each counts itself, and passes the call to the mpi plugin. */
#include <keyway/plugin.h>
#include <stdatomic.h>

static atomic_long n_calls;

static int32_t one_device(kw_scope *s) {
    (void)s;
    return 1;
}

static void relay(kw_call *c) {
    n_calls++;
    kw_decline(c);
}

static void tell_count(kw_call *c) {
    kw_return_value(c, kw_int(n_calls));
}

static void init(kw_scope *s) {
    const kw_backend *host = kw_backend_of(kw_host_device().key);
    kw_key key = kw_add_backend(s, &(kw_backend){sizeof(kw_backend), "relay", .count = one_device,
                                                 .allocate = host->allocate, .free = host->free, .copy = host->copy});
    kw_names collectives = KW_NAMES("all_gather_into_tensor", "all_reduce", "all_to_all_single", "broadcast",
                                    "reduce_scatter_tensor", "wait_tensor");
    for (int64_t i = 0; i < collectives.n; i++)
        kw_register_kernel(s, kw_format(s, "_c10d_functional::%s", collectives.at[i]), key, relay);
    kw_register_kernel(s, "group::send", key, relay);
    kw_register_kernel(s, "group::recv", key, relay);
    kw_define(s, "relay::count(Tensor x) -> int", NULL);
    kw_register_kernel(s, "relay::count", key, tell_count);
}

KW_PLUGIN(.name = "relay", .needs = "cpu mpi", .init = init);
