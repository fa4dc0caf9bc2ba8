/* Runs each job with an allocation or a device callback failing, in a new process for each: first that point alone, and
 * then it and all after it. The job must give its usual result or the fault's error, work when it is run again, and
 * leave no more memory than it does with no fault.
 *     sweep [--all] [JOB]
 * Without --all, of the points that share their innermost callers only the first is tried. */
#include "inject.h"
#include "jobs.h"

#include <keyway/formats.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include <zipconf.h>

enum { HUNG_AFTER_SECONDS = 300 };

/* The bytes that libzip loses when it runs out of memory as it opens a member, as measured in 1.7 and 1.11. */
enum { LIBZIP_LEAK = LIBZIP_VERSION_MINOR <= 7 ? 160 : 184 };

/* In memory that the processes share. */
typedef struct trial {
    const job *job;
    fault_plan plan;
    double result;
    int64_t live_bytes;
    char complaint[512];
    bool is_new_place[MAX_POINTS];
} trial;

static trial *current;

#define COMPLAIN(...) (*current->complaint ? 0 : snprintf(current->complaint, sizeof current->complaint, __VA_ARGS__))

static void *run_and_retry(void *unused) {
    kw_scope scope = kw_scope_open(), *s = &scope;
    follow_plan(&current->plan);
    double first = current->job->run(s);
    kw_scope_reset(s);
    follow_plan(NULL);
    bool succeeded = kw_ok(s);
    kw_status kind = kw_error_kind(s);
    if (!succeeded && kind != KW_OUT_OF_MEMORY && (kind != KW_DEVICE_ERROR || current->plan.kind != DEVICE_FAULT)) {
        COMPLAIN("the error is of the kind \"%s\": %s", kw_status_name(kind), kw_error_message(s));
    }
    kw_error_clear(s);

    double second = current->job->run(s);
    /* glibc may leave a library marked as visited, and then no later dlopen finds its symbols. */
    if (current->plan.failed_in_dlopen && kw_error_kind(s) == KW_INVALID) _exit(0);
    current->result = second;
    current->job->run(s); /* What is only made at a second run must be there, however the first ended. */
    if (!current->job->registers) {
        kw_set_optimize(s, false); /* So must the tables of a run that had no memory to compile. */
        current->job->run(s);
    }
    kw_scope_reset(s);
    empty_caches(s);
    if (!kw_ok(s)) COMPLAIN("the next run failed: %s", kw_error_message(s));
    if (succeeded && !same_result(first, second)) COMPLAIN("no error, but %.17g for %.17g", first, second);
    kw_scope_close(s);
    /* What cannot be counted is left to the leak sanitizer, which runs at exit. No other thread could exit, as a
     * dlopen that is out of memory may keep glibc's lock. */
    if (current->job->registers) exit(0);
    return unused;
}

/* A new thread has no spare blocks to hide allocations, and frees those that it has gathered when it ends. */
static void run_trial(void) {
    alarm(HUNG_AFTER_SECONDS);
    pthread_t thread;
    pthread_create(&thread, NULL, run_and_retry, NULL);
    pthread_join(thread, NULL);
    current->live_bytes = live_bytes();
    _exit(0);
}

static void try_plan(fault_plan plan) {
    current->plan = plan;
    current->complaint[0] = '\0';
    pid_t child = fork();
    if (child == 0) run_trial();
    int status = -1;
    waitpid(child, &status, 0);
    if (WIFSIGNALED(status)) COMPLAIN("%s", strsignal(WTERMSIG(status)));
    if (status != 0) COMPLAIN("the exit status is %d", WEXITSTATUS(status));
}

static bool survives(fault_plan plan, double result, int64_t usual_bytes) {
    current->result = result;
    current->live_bytes = usual_bytes;
    try_plan(plan);
    /* Without memory for a long token, jansson drops a character of it, or aborts. */
    if (current->plan.failed_in_json_parser) return true;
    int64_t leaked = current->job->registers ? 0 : current->live_bytes - usual_bytes;
    if (current->plan.failed_in_libzip) leaked -= LIBZIP_LEAK;
    if (!same_result(current->result, result)) COMPLAIN("the next run gave %.17g for %.17g", current->result, result);
    if (leaked > 0) COMPLAIN("%" PRId64 " bytes leaked", leaked);
    if (!*current->complaint) return true;
    printf("# point %" PRId64 "%s: %s\n", plan.first, plan.last > plan.first ? " and on" : "", current->complaint);
    plan.prints_stack = true;
    try_plan(plan);
    return false;
}

static bool sweep(fault_kind kind, bool all) {
    try_plan((fault_plan){kind, -1, -1, .is_new_place = current->is_new_place});
    int64_t n_points = current->plan.n_seen, usual_bytes = current->live_bytes;
    double result = current->result;
    if (n_points == 0 || n_points > MAX_POINTS) COMPLAIN("there are %" PRId64 " points", n_points);
    if (*current->complaint) {
        printf("# with no fault: %s\n", current->complaint);
        return false;
    }
    int64_t n_tried = 0, n_wrong = 0;
    for (int64_t point = 0; point < n_points; point++) {
        if (!all && !current->is_new_place[point]) continue;
        n_tried++;
        n_wrong += !survives((fault_plan){kind, point, point}, result, usual_bytes) ||
                   !survives((fault_plan){kind, point, INT64_MAX}, result, usual_bytes);
    }
    printf("# tried %" PRId64 " of %" PRId64 " points\n", n_tried, n_points);
    return n_wrong == 0;
}

/* Each job has a process of its own to prepare in. */
static bool sweep_job(const job *chosen, fault_kind kind, bool all) {
    pid_t child = fork();
    if (child == 0) {
        kw_scope scope = kw_scope_open();
        current->job = chosen;
        chosen->prepare(&scope);
        if (!kw_ok(&scope)) printf("# %s\n", kw_error_message(&scope));
        bool passed = kw_ok(&scope) && sweep(kind, all);
        kw_scope_close(&scope);
        exit(!passed);
    }
    int status = -1;
    waitpid(child, &status, 0);
    printf("%sok - %s, with failing %s\n", status ? "not " : "", chosen->name,
           kind == HEAP_FAULT ? "allocations" : "device callbacks");
    return status == 0;
}

int main(int argc, char **argv) {
    bool all = argc > 1 && strcmp(argv[1], "--all") == 0;
    const char *only = argv[1 + all];
    setvbuf(stdout, NULL, _IONBF, 0);
    current = mmap(NULL, sizeof *current, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int n_run = 0, n_failed = 0;
    for (const job *each = jobs; each < jobs + N_JOBS; each++) {
        if (only && strcmp(only, each->name) != 0) continue;
        for (fault_kind kind = HEAP_FAULT; kind <= (each->uses_device ? DEVICE_FAULT : HEAP_FAULT); kind++, n_run++) {
            n_failed += !sweep_job(each, kind, all);
        }
    }
    printf("1..%d\n", n_run);
    return n_run == 0 || n_failed > 0;
}
