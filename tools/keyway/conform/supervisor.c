/* Gathers a row for each subject from the workers, and starts another wherever one is lost. */
#include "conform.h"
#include "output.h"
#include "report.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int64_t timeout_of(const conform_run *run) {
    return option_count(run->line, "timeout", 60);
}

/* A terminal gets one line that changes, and a log a line now and then. */
static void show_progress(const conform_run *run, int64_t at) {
    enum { LOG_EVERY = 100 };
    const char *name = run->subjects[at].name;
    if (isatty(STDERR_FILENO)) {
        fprintf(stderr, "\r\033[K[%" PRId64 "/%" PRId64 "] %s", at + 1, run->n_subjects, name);
    } else if ((at + 1) % LOG_EVERY == 0) {
        fprintf(stderr, "[%" PRId64 "/%" PRId64 "] %s\n", at + 1, run->n_subjects, name);
    }
}

static const char *case_path(kw_scope *s, const conform_run *run, const char *name) {
    const char *folder = option_text(run->line, "failures", "conform-failures");
    if (mkdir(folder, ACCESSPERMS) != 0 && errno != EEXIST) {
        kw_fail(s, KW_IO_ERROR, "cannot make the folder %s: %s", folder, strerror(errno));
    }
    kw_names parts = split_text(s, name, ":/");
    const char *path = kw_format(s, "%s/", folder);
    for (int64_t i = 0; i < parts.n; i++) path = kw_format(s, "%s%s.", path, parts.at[i]);
    return kw_format(s, "%sjsonl", path);
}

/* The case is drawn again here, as a worker that has crashed cannot hand it over. The cases run in order of size,
 * so the first to fail is the smallest. A file that cannot be written must not cost the whole run. */
static void save_case(kw_scope *s, const conform_run *run, const kw_op *op, int64_t number, json_t *row) {
    plan cases = plan_cases(s, run, op);
    if (number >= cases.n) return;
    json_t *json = case_json(s, &cases.cases[number]);
    json_object_set(row, "case", json_object_get(json, "id"));
    const char *path = case_path(s, run, kw_op_name(op));
    write_json_file(s, path, json);
    if (kw_ok(s)) json_object_set_new(row, "file", json_string(path));
    if (!kw_ok(s)) fprintf(stderr, "keyway: warning: %s\n", kw_error_message(s));
    kw_error_clear(s);
}

static json_t *row_of_lost_worker(kw_scope *s, const conform_run *run, worker_process *worker, const subject *next) {
    const char *fate = worker_fate(s, worker, timeout_of(run));
    if (!fate && next->check && !next->check->run) return json_pack("{ss}", "status", "passed");
    return json_pack("{ss ss sb}", "status", "failed", "detail", fate ?: "ended the process", "restart", true);
}

/* Adds the next subject's row, and says whether the worker goes on. */
static bool follow_subject(kw_scope *s, const conform_run *run, worker_process *worker, json_t *rows) {
    const subject *next = &run->subjects[json_array_size(rows)];
    show_progress(run, (int64_t)json_array_size(rows));
    json_int_t n_cases = 0;
    json_t *message;
    while ((message = next_message(s, worker, timeout_of(run))) && json_object_get(message, "case")) n_cases++;
    if (!message) message = adopt_json(s, row_of_lost_worker(s, run, worker, next));
    bool goes_on = !json_is_true(json_object_get(message, "restart"));
    json_object_del(message, "restart");

    json_t *row = json_pack("{ss}", "name", next->name);
    json_object_update(row, message);
    if (n_cases > 0) json_object_set_new(row, "cases", json_integer(n_cases));
    add_item(s, rows, row);
    if (kw_ok(s) && n_cases > 0 && has_status(row, "failed")) save_case(s, run, next->op, n_cases - 1, row);
    return goes_on;
}

static void await_start(kw_scope *s, const conform_run *run, worker_process *worker) {
    const json_t *message = next_message(s, worker, timeout_of(run));
    if (json_object_get(message, "error")) kw_fail(s, KW_DEVICE_ERROR, "%s", field_text(s, message, "error"));
    if (message) return;
    const char *fate = worker_fate(s, worker, timeout_of(run)) ?: "ended the process";
    kw_fail(s, KW_DEVICE_ERROR, "as it started, the driver of %s %s", option_text(run->line, "device", ""), fate);
}

static void follow_worker(kw_scope *s, const conform_run *run, json_t *rows) {
    worker_process *worker = start_worker(s, run->line, (int64_t)json_array_size(rows));
    if (worker) await_start(s, run, worker);
    for (bool goes_on = true; goes_on && kw_ok(s) && (int64_t)json_array_size(rows) < run->n_subjects;) {
        kw_scope turn = kw_scope_within(s);
        goes_on = follow_subject(&turn, run, worker, rows);
        kw_scope_close(&turn);
    }
}

json_t *supervise(kw_scope *s, const conform_run *run) {
    json_t *rows = adopt_json(s, json_array());
    while (kw_ok(s) && (int64_t)json_array_size(rows) < run->n_subjects) {
        kw_scope life = kw_scope_within(s);
        follow_worker(&life, run, rows);
        kw_scope_close(&life);
    }
    if (isatty(STDERR_FILENO)) fprintf(stderr, "\r\033[K");
    return rows;
}
