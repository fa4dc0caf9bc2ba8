/* keyway conform. A supervisor, which starts no driver, has a worker process try each subject on the device. */
#pragma once

#include "command.h"
#include "draw.h"
#include "json.h"

/* A check of the device runtime. It leaves an error in the scope if the device is at fault. */
typedef struct runtime_check {
    const char *name;
    void (*run)(kw_scope *s, kw_device device); /* NULL for the last, which is the worker's own exit. */
    const char *(*lacks)(kw_device device);     /* What it needs that the device has not, or NULL. */
} runtime_check;

/* What gets a row of the report: an operator or a check. */
typedef struct subject {
    const char *name;
    const kw_op *op;
    const runtime_check *check;
} subject;

/* A line of the waivers file. */
typedef struct waiver {
    const char *pattern;
    kw_dtype dtype;     /* KW_NO_DTYPE for all. */
    const char *reason; /* NULL if it sets a tolerance. */
    double tolerance;
    const char *place;
    struct waiver *next;
} waiver;

/* The supervisor and each worker work this out alike, from the same command line. */
typedef struct conform_run {
    const invocation *line;
    kw_device device;
    uint64_t dtypes;
    int64_t seed;
    int64_t rounds;
    const waiver *waivers;
    const subject *subjects;
    int64_t n_subjects;
} conform_run;

/* plan.c */

/* A call that the CPU accepts. */
typedef struct planned_case {
    recipe recipe;
    int64_t n_bytes; /* Of its inputs and results. */
    int64_t n_outputs;
} planned_case;

typedef struct plan {
    planned_case *cases; /* The smallest first. */
    int64_t n;
    const char *why_none;
    int64_t n_left_out;   /* Calls that the CPU accepts, but that cannot be tried. */
    const char *left_out; /* The first of them, and why. */
} plan;

/* Whether a call of the operator can reach a dense backend, and can be written as a case. */
bool is_testable(kw_scope *s, const kw_op *op);

plan plan_cases(kw_scope *s, const conform_run *run, const kw_op *op);

/* A case for `keyway replay`, with the CPU's reply as its "expect". The scope owns it. */
json_t *case_json(kw_scope *s, const planned_case *planned);

/* Runs a case from the generators' first state, as a new `keyway replay` would. */
json_t *replay_afresh(kw_scope *s, json_t *json, kw_device device);

/* compare.c. Fails, saying where, unless the reply is the case's "expect". A negative `tolerance` is the usual one. */
void compare_reply(kw_scope *s, const json_t *json, const json_t *reply, double tolerance);

/* runtime.c */
extern const runtime_check runtime_checks[];
extern const int64_t n_runtime_checks;

/* graphs.c and collectives.c: two of those checks. */
void check_compiler(kw_scope *s, kw_device device);
const char *lacks_compiler(kw_device device);
void check_collectives(kw_scope *s, kw_device device);
const char *lacks_collectives(kw_device device);

/* compare.c. Fails unless the tensors have close values. */
void expect_close(kw_scope *s, kw_tensor *got, kw_tensor *want);

/* waivers.c */

const waiver *read_waivers(kw_scope *s, const char *path, kw_names known);

/* The last line that applies. KW_NO_DTYPE finds only a line for all dtypes. */
const char *waiver_reason(const waiver *list, const char *name, kw_dtype dtype); /* NULL if there is none. */
double waiver_tolerance(const waiver *list, const char *name, kw_dtype dtype);   /* Negative if there is none. */

/* worker.c */

/* The variable that makes the command a worker, and holds the number of its first subject. */
#define WORKER_VARIABLE "KEYWAY_CONFORM_FROM"

/* A worker writes a JSON object a line here, clear of whatever a plugin prints:
 *     {"ready": true} or {"error": why}    once, when the driver has started or has not
 *     {"case": i}                          before each case of an operator's plan
 *     {"status": ...}                      a subject's row; with "restart", the worker then ends */
enum { WORKER_FD = 3 };

void work(kw_scope *s, const conform_run *run, int64_t first);

/* process.c */

typedef struct worker_process worker_process;

/* The scope ends the process, if it has not ended by then. NULL on failure. */
worker_process *start_worker(kw_scope *s, const invocation *line, int64_t first);

/* Its next line, which the scope owns; or NULL once it has ended or has been silent for `seconds`. */
json_t *next_message(kw_scope *s, worker_process *worker, int64_t seconds);

/* After the last message: how it crashed or hung, or NULL if it exited with status 0. */
const char *worker_fate(kw_scope *s, worker_process *worker, int64_t seconds);

/* supervisor.c. A row for each subject, in an array that the scope owns. */
json_t *supervise(kw_scope *s, const conform_run *run);

/* reports.c. Prints the report and writes the files that the options ask for. Fails if any subject has. */
void report_results(kw_scope *s, const conform_run *run, json_t *rows);

bool has_status(const json_t *row, const char *status);
