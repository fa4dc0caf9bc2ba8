/* The layer "acme". It sees every operator call on its way to the backend, and as it stands it counts them. */
#include <keyway/plugin.h>
#include <stdatomic.h>
#include <stdio.h>

static atomic_llong n_calls; /* Kernels run on any thread. */
static bool logs;

/* The fallback serves every operator that has no kernel for this key. kw_op_schema(c->op) describes c->args. */
static void intercept(kw_call *c) {
    atomic_fetch_add_explicit(&n_calls, 1, memory_order_relaxed);
    if (logs) fprintf(stderr, "acme: %s\n", kw_op_name(c->op));
    kw_redispatch(c);
}

static void report_calls(kw_call *c) {
    kw_return_value(c, kw_int(n_calls));
}

static void init(kw_scope *s) {
    logs = kw_setting_bool(s, "acme", "log", false);

    /* Without `starts_on`, a thread switches it on with kw_include, or a tensor carries it by kw_tensor_set_key. */
    kw_layer layer = {.struct_size = sizeof layer, .above = "Autograd", .starts_on = true};
    kw_key key = kw_claim_layer(s, "acme", &layer);
    kw_register_fallback(s, key, intercept);

    /* An operator of the layer's own, by which a program reads the count. */
    kw_define(s, "acme::calls() -> int", NULL);
    kw_register_kernel(s, "acme::calls", key, report_calls);
}

KW_PLUGIN(.name = "acme", .init = init);
