/* A profile in Chrome's trace format, and its top operators. */
#include "coverage.h"
#include "output.h"
#include "profile.h"
#include "report.h"

#include <stdlib.h>
#include <string.h>

enum { HOST_PROCESS = 1, DEVICE_PROCESS, N_TOP = 15 };

typedef struct op_total {
    const kw_op *op;
    int64_t n_calls, n_fallbacks;
    double self, inclusive, on_device;
} op_total;

static const char *category(kw_scope *s, const span *hop) {
    if (kw_describe_key(s, hop->key)->is_layer) return "layer";
    return strcmp(coverage_word(hop->entry), "fallback") == 0 ? "fallback" : "operator";
}

static double device_duration(kw_scope *s, const span *hop) {
    return hop->device_end ? 1e3 * kw_event_elapsed(s, hop->device_start, hop->device_end) : 0;
}

/* Takes the reference. Events are printed one by one, as a tree of them all would take ten times the memory. */
static void put_event(FILE *trace, json_t *event) {
    if (!event) return;
    fputs(",\n", trace);
    json_dumpf(event, trace, JSON_COMPACT | JSON_REAL_PRECISION(13));
    json_decref(event);
}

static json_t *slice(const span *hop, const char *kind, int process, int thread, double start, double duration) {
    return json_pack("{ss ss ss si si sf sf s{ss ss ss?}}", "ph", "X", "name", kw_op_name(hop->op), "cat", kind, "pid",
                     process, "tid", thread, "ts", start, "dur", duration, "args", "key", kw_key_name(hop->key),
                     "kernel", coverage_word(hop->entry), "plugin", hop->entry->plugin);
}

static void put_span(kw_scope *s, FILE *trace, const profile *p, const span *hop, int thread) {
    put_event(trace, slice(hop, category(s, hop), HOST_PROCESS, thread, hop->start, hop->duration));
    if (!hop->device_end) return;
    double start = 1e3 * kw_event_elapsed(s, p->device_origin, hop->device_start);
    put_event(trace, slice(hop, "device", DEVICE_PROCESS, hop->stream->id + 1, start, device_duration(s, hop)));
}

static void put_trace(kw_scope *s, FILE *trace, const void *data) {
    const profile *p = data;
    fprintf(trace, "{\"traceEvents\":[{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":%d,\"args\":{\"name\":\"host\"}}",
            HOST_PROCESS);
    if (p->device_origin) {
        put_event(trace, json_pack("{ss ss si s{ss}}", "ph", "M", "name", "process_name", "pid", DEVICE_PROCESS, "args",
                                   "name", kw_device_text(s, p->device)));
    }
    for (const thread_log *log = p->threads; log; log = log->next) {
        kw_scope turn = kw_scope_within(s);
        for (int64_t i = 0; i < log->n && kw_ok(&turn); i++) {
            put_span(&turn, trace, p, &log->spans[i], log->id);
            kw_scope_reset(&turn);
        }
        kw_scope_close(&turn);
    }
    fputs("]}\n", trace);
}

/* A fallback calls its operator again, on the CPU, which is not a second call of the program's. */
static bool is_repeated(const thread_log *log, const span *hop) {
    return hop->parent >= 0 && log->spans[hop->parent].op == hop->op;
}

static void add_up(kw_scope *s, const thread_log *log, op_total *totals) {
    for (const span *hop = log->spans; hop < log->spans + log->n && kw_ok(s); hop++) {
        op_total *total = totals;
        while (total->op && total->op != hop->op) total++;
        total->op = hop->op;
        total->self += hop->self;
        total->on_device += device_duration(s, hop);
        total->n_fallbacks += strcmp(category(s, hop), "fallback") == 0;
        if (!hop->is_call || is_repeated(log, hop)) continue;
        total->n_calls++;
        total->inclusive += hop->duration;
    }
}

static int by_cost(const void *a, const void *b) {
    const op_total *x = a, *y = b;
    double difference = (y->self + y->on_device) - (x->self + x->on_device);
    return (difference > 0) - (difference < 0);
}

static json_t *time_cell(kw_scope *s, double microseconds) {
    return microseconds > 0 ? json_string(kw_format(s, "%.3f", microseconds / 1e3)) : json_null();
}

static void print_top(kw_scope *s, const profile *p) {
    const kw_op *const *ops;
    int64_t n = kw_ops(s, &ops);
    op_total *totals = kw_alloc(s, n + 1, sizeof *totals);
    json_t *rows = adopt_json(s, json_array());
    if (!kw_ok(s)) return;
    for (const thread_log *log = p->threads; log; log = log->next) add_up(s, log, totals);
    qsort(totals, n, sizeof *totals, by_cost);
    for (const op_total *t = totals; t < totals + N_TOP && t->op; t++) {
        json_t *fallbacks = t->n_fallbacks ? json_integer(t->n_fallbacks) : json_null();
        add_item(s, rows,
                 json_pack("{ss sI so so so so}", "operator", kw_op_name(t->op), "calls", (json_int_t)t->n_calls,
                           "self ms", time_cell(s, t->self), "total ms", time_cell(s, t->inclusive), "device ms",
                           time_cell(s, t->on_device), "fallbacks", fallbacks));
    }
    print_table(s, rows, KW_NAMES("operator", "calls", "self ms", "total ms", "device ms", "fallbacks"));
}

void report_profile(kw_scope *s, profile *p, const char *path) {
    if (!kw_ok(s)) return;
    if (p->is_incomplete) kw_fail(s, KW_OUT_OF_MEMORY, "the profile does not fit in memory; use a smaller --repeat");
    print_top(s, p);
    write_file(s, path, put_trace, p);
}
