/* The check of a backend's own collectives. Every rank can work out what the others give. There is one rank, unless
 * the backend serves group::size and a launcher has started more. */
#include "conform.h"

#include <keyway/inspect.h>
#include <keyway/plugin.h>

enum { N_COLUMNS = 131 };

static bool is_native(kw_scope *s, const char *name, kw_device device) {
    const kw_op *op = kw_op_named(s, name);
    const kw_entry_info *entry = kw_ok(s) && kw_op_schema(op) ? kw_table_entry(s, op, device.key, 0) : NULL;
    return entry && entry->outcome == KW_ENTRY_RUNS && entry->registered_for == device.key && !entry->is_fallback;
}

static void try_collective(kw_scope *s, kw_device device, const char *name, kw_values args, kw_tensor *want) {
    const char *op = kw_format(s, "_c10d_functional::%s", name);
    if (!is_native(s, op, device)) return;
    const char *text = kw_value_text(s, kw_list_value(args));
    kw_values in_flight = kw_invoke(s, kw_find_op(s, op), args, NULL);
    if (kw_ok(s)) expect_close(s, kw_c10d_functional_wait_tensor(s, in_flight.at->tensor), want);
    kw_error_context(s, "%s %s", name, text);
}

void check_collectives(kw_scope *s, kw_device device) {
    kw_value world = kw_none();
    kw_scope asking = kw_scope_within(s);
    kw_set_default_device(&asking, device);
    bool has_ranks = is_native(&asking, "group::size", device);
    int64_t size = has_ranks ? kw_group_size(&asking, world) : 1, rank = has_ranks ? kw_group_rank(&asking, world) : 0;
    kw_scope_close(&asking);

    /* By the rank that gives it, and then the rank that a row goes to. */
    kw_tensor *all =
        kw_view(s, kw_sin(s, kw_arange(s, kw_int(size * size * N_COLUMNS))), KW_INTS(size, size, N_COLUMNS));
    kw_tensor *on_host = kw_select(s, all, 0, rank), *sum = kw_sum_dim_intlist(s, all, KW_INTS(0));
    kw_value own = kw_tensor_value(kw_to_device(s, on_host, device, KW_FLOAT32)), n = kw_int(size);
    int64_t *ones = kw_alloc(s, size, sizeof *ones);
    for (int64_t i = 0; i < size && ones; i++) ones[i] = 1;
    kw_value parts = kw_ints_value((kw_ints){ones, size}), adding = kw_string_value("sum");

    try_collective(s, device, "all_reduce", KW_VALUES(own, adding, world), sum);
    try_collective(s, device, "all_reduce", KW_VALUES(own, kw_string_value("avg"), world), kw_div_scalar(s, sum, n));
    try_collective(s, device, "all_reduce", KW_VALUES(own, kw_string_value("max"), world),
                   kw_amax_ex(s, all, KW_INTS(0), false));
    try_collective(s, device, "all_gather_into_tensor", KW_VALUES(own, n, world),
                   kw_view(s, all, KW_INTS(-1, N_COLUMNS)));
    try_collective(s, device, "reduce_scatter_tensor", KW_VALUES(own, adding, n, world), kw_narrow(s, sum, 0, rank, 1));
    try_collective(s, device, "broadcast", KW_VALUES(own, kw_int(size - 1), world), kw_select(s, all, 0, size - 1));
    try_collective(s, device, "all_to_all_single", KW_VALUES(own, parts, parts, world), kw_select(s, all, 1, rank));
    if (!kw_ok(s)) return;
    expect_close(s, own.tensor, on_host);
    kw_error_context(s, "a collective has changed its input");
}

const char *lacks_collectives(kw_device device) {
    kw_scope scope = kw_scope_open();
    bool has_some = is_native(&scope, "_c10d_functional::wait_tensor", device);
    kw_scope_close(&scope);
    return has_some ? NULL : "the backend has no collectives of its own";
}
