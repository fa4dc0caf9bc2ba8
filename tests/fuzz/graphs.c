/* Cases of many steps, for the compiler, the Lazy key and the CPU's kernels. A case that runs call by call must also
 * run compiled and lazily, with results of the same dtypes and sizes. Values are not compared, as a changed case is
 * seldom well conditioned. */
#include "cases/case.h"
#include "command.h"
#include "fuzz.h"

#include <keyway/compiler.h>
#include <keyway/inspect.h>
#include <keyway/shapes.h>
#include <keyway/tracing.h>

enum { MAX_ELEMENTS = 1 << 16, COMPILED_RUNS = 3 };

void flush_output(kw_scope *s) {
    (void)s;
}

static void note_large(kw_call *c, kw_hop hop, const kw_entry_info *entry, void *is_large) {
    (void)entry;
    for (int i = 0; hop == KW_HOP_RETURN && kw_ok(&c->scope) && i < kw_op_schema(c->op)->n_results; i++) {
        if (c->results[i].tag == KW_TAG_TENSOR) *(bool *)is_large |= c->results[i].tensor->numel > MAX_ELEMENTS;
    }
}

static kw_values run_steps(kw_scope *s, kw_tensors inputs, void *loaded) {
    return call_case(s, &(case_function){loaded}, inputs);
}

static kw_values run_on(kw_scope *s, json_t *json, const char *device) {
    loaded_case c = load_case(s, json, kw_parse_device(s, device));
    return run_steps(s, c.inputs, &c);
}

/* Meta tells, in no time, whether the case is valid and small. The mutator asks too. */
bool is_worth_trying(json_t *json) {
    kw_scope scope = kw_scope_open(), *s = &scope;
    bool is_large = false;
    kw_registration *observer = kw_observe(s, note_large, &is_large);
    run_on(s, json, "meta");
    kw_unregister(observer);
    bool is_valid = kw_ok(s);
    kw_scope_close(s);
    return is_valid && !is_large;
}

static void expect_alike(kw_scope *s, kw_values got, kw_values want) {
    if (!KW_CHECK(s, got.n == want.n, "the number of results differs")) return;
    for (int64_t i = 0; i < want.n && kw_ok(s); i++) {
        if (!KW_CHECK(s, got.at[i].tag == want.at[i].tag, "a result's type differs")) return;
        if (want.at[i].tag != KW_TAG_TENSOR) continue;
        kw_tensor *a = got.at[i].tensor, *b = want.at[i].tensor;
        KW_CHECK(s, a->dtype == b->dtype && kw_same_ints(kw_sizes(a), kw_sizes(b)), "result %" PRId64 " differs", i);
        touch(s, kw_to_device(s, a, kw_host_device(), a->dtype));
    }
}

/* The first run compiles, the second packs the weights, and the third uses them. */
static void check_compiled(kw_scope *s, json_t *json, kw_values want) {
    loaded_case c = load_case(s, json, kw_host_device());
    kw_graph *graph = kw_jit_trace(s, (kw_procedure){run_steps, &c}, c.inputs, &(kw_trace_options){.fake = true});
    if (!kw_ok(s) && kw_error_kind(s) != KW_INTERNAL) return kw_error_clear(s); /* Not every case can be traced. */
    kw_program *program = kw_compile(s, graph, 0);
    kw_value *given = kw_alloc(s, c.inputs.n, sizeof *given);
    for (int run = 0; run < COMPILED_RUNS && kw_ok(s); run++) {
        kw_tensors inputs = load_case(s, json, kw_host_device()).inputs;
        for (int64_t i = 0; i < inputs.n; i++) given[i] = kw_tensor_value(inputs.at[i]);
        expect_alike(s, kw_program_run(s, program, (kw_values){given, inputs.n}), want);
    }
    kw_error_context(s, "compiled");
}

void try_input(kw_scope *s, const uint8_t *data, size_t size) {
    start_once(NULL);
    json_t *json = json_loadb((const char *)data, size, 0, NULL);
    if (!json || !is_worth_trying(adopt_json(s, json))) return;
    kw_values want = run_on(s, json, "cpu");
    if (!kw_ok(s)) return;
    check_compiled(s, json, want);
    expect_alike(s, run_on(s, json, "lazy"), want);
    if (!kw_ok(s)) give_up(kw_error_message(s));
}
