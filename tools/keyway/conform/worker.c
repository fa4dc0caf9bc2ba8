/* The worker: the only process that touches the device. */
#include "conform.h"
#include "coverage.h"

#include <fcntl.h>
#include <keyway/private/library.h>
#include <keyway/registry.h>
#include <keyway/stream.h>
#include <keyway/usage.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>

/* Takes the reference. */
static void tell(json_t *message) {
    char *line = json_dumps(message, JSON_COMPACT);
    dprintf(WORKER_FD, "%s\n", line ?: "");
    free(line);
    json_decref(message);
}

static json_t *take_message(kw_scope *s) {
    return json_object_get(take_error_json(s), "error");
}

/* A wrong answer leaves the device as it was, but after a fault of its own it may be unusable. */
static json_t *failed_row(kw_scope *s) {
    bool restart = kw_error_kind(s) != KW_INVALID && kw_error_kind(s) != KW_UNSUPPORTED;
    return json_pack("{ss sO sb}", "status", "failed", "detail", take_message(s), "restart", restart);
}

static json_t *run_check(kw_scope *s, const runtime_check *check, kw_device device) {
    const char *lack = check->lacks ? check->lacks(device) : NULL;
    if (lack) return json_pack("{ss ss}", "status", "skipped", "detail", lack);
    check->run(s, device);
    kw_synchronize(s, device);
    return kw_ok(s) ? json_pack("{ss}", "status", "passed") : failed_row(s);
}

/* Whether the backend's own kernel has served a call of `op` without declining it. */
typedef struct watch {
    const kw_op *op;
    kw_key backend;
    int64_t n_native;
} watch;

static void count_native(kw_call *c, kw_hop hop, const kw_entry_info *entry, void *data) {
    watch *w = data;
    if (c->op != w->op || hop == KW_HOP_RETURN || kw_call_key(c) != w->backend) return;
    if (hop == KW_HOP_DECLINE) w->n_native--;
    if (strcmp(coverage_word(entry), "native") == 0) w->n_native++;
}

static void run_case(kw_scope *s, const conform_run *run, const planned_case *planned) {
    kw_scope turn = kw_scope_within(s);
    json_t *json = case_json(&turn, planned);
    json_t *reply = replay_afresh(&turn, json, run->device);
    kw_synchronize(&turn, run->device);
    const recipe *r = &planned->recipe;
    if (kw_ok(&turn)) compare_reply(&turn, json, reply, waiver_tolerance(run->waivers, kw_op_name(r->op), r->dtype));
    kw_scope_close(&turn);
}

/* The operator on which the device has spent most time in the CPU fallback since the last call, or NULL. */
static const kw_op *take_fallback(kw_scope *s, kw_device device) {
    const kw_fallback_info *const *fallbacks;
    const kw_op *costliest = kw_fallbacks(s, device.key, &fallbacks) > 0 ? fallbacks[0]->op : NULL;
    kw_reset_fallbacks();
    return costliest;
}

/* How the cases of an operator were served. */
typedef struct tally {
    uint64_t native_dtypes, other_dtypes;
    int64_t n_fallen;
    const char *first_fallen;
} tally;

static const char *joined(kw_scope *s, const char *before, const char *separator, const char *text) {
    return kw_format(s, "%s%s%s", before, *before ? separator : "", text);
}

static json_t *served_row(kw_scope *s, const plan *cases, const tally *served) {
    const char *status = served->native_dtypes  ? "native"
                         : served->n_fallen > 0 ? "fallback"
                                                : "decomposed",
               *detail = "";
    json_t *dtypes = json_array();
    FOR_EACH_BIT(dtype, served->native_dtypes) {
        json_array_append_new(dtypes, json_string(kw_dtype_name((kw_dtype)dtype)));
        if (served->other_dtypes) detail = joined(s, detail, ", ", kw_dtype_name((kw_dtype)dtype));
    }
    if (*detail) detail = kw_format(s, "the kernel takes %s", detail);
    if (served->n_fallen > 0)
        detail = joined(s, detail, "; ",
                        kw_format(s, "%" PRId64 " of the cases ran on the CPU, such as %s", served->n_fallen,
                                  served->first_fallen));
    if (cases->n_left_out > 0)
        detail = joined(s, detail, "; ",
                        kw_format(s, "%" PRId64 " left out, such as %s", cases->n_left_out, cases->left_out));
    return json_pack("{ss ss* so sI}", "status", status, "detail", *detail ? detail : NULL, "native_dtypes", dtypes,
                     "left_out", (json_int_t)cases->n_left_out);
}

static json_t *run_operator(kw_scope *s, const conform_run *run, const kw_op *op, watch *w) {
    plan cases = plan_cases(s, run, op);
    if (kw_ok(s) && cases.n == 0) return json_pack("{ss ss}", "status", "skipped", "detail", cases.why_none);
    kw_reset_fallbacks();
    tally served = {0};
    for (const planned_case *next = cases.cases; next < cases.cases + cases.n && kw_ok(s); next++) {
        tell(json_pack("{sI}", "case", (json_int_t)(next - cases.cases)));
        *w = (watch){op, run->device.key};
        run_case(s, run, next);
        const kw_op *fallen = take_fallback(s, run->device);
        *(w->n_native > 0 && !fallen ? &served.native_dtypes : &served.other_dtypes) |= UINT64_C(1)
                                                                                        << next->recipe.dtype;
        if (fallen && served.n_fallen++ == 0)
            served.first_fallen = kw_format(s, "%s in %s", kw_op_name(fallen), kw_dtype_name(next->recipe.dtype));
    }
    served.other_dtypes &= ~served.native_dtypes;
    return kw_ok(s) ? served_row(s, &cases, &served) : failed_row(s);
}

/* False once the worker is to end. */
static bool try_subject(kw_scope *s, const conform_run *run, const subject *next, watch *w) {
    const char *reason = waiver_reason(run->waivers, next->name, KW_NO_DTYPE);
    if (!reason && next->check && !next->check->run) return false;
    kw_scope turn = kw_scope_within(s);
    json_t *row;
    if (reason) {
        row = json_pack("{ss ss}", "status", "waived", "detail", reason);
    } else {
        row = next->op ? run_operator(&turn, run, next->op, w) : run_check(&turn, next->check, run->device);
    }
    bool goes_on = !json_is_true(json_object_get(row, "restart"));
    tell(row);
    kw_scope_close(&turn);
    return goes_on;
}

void work(kw_scope *s, const conform_run *run, int64_t first) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}); /* One faulty kernel may crash hundreds of workers. */
    fcntl(WORKER_FD, F_SETFD, FD_CLOEXEC);          /* Or a driver's own children would keep the pipe open. */
    conform_run resolved = *run;
    resolved.device = kw_require_device(s, run->device);
    if (!kw_ok(s)) {
        tell(json_pack("{sO}", "error", take_message(s)));
        return;
    }
    tell(json_pack("{sb}", "ready", true));
    watch w = {0};
    kw_registration *observer = kw_observe(s, count_native, &w);
    while (first < run->n_subjects && kw_ok(s) && try_subject(s, &resolved, &run->subjects[first], &w)) first++;
    kw_unregister(observer);
}
