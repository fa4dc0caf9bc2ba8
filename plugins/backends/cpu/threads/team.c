/* Shares work among the threads of OpenMP's pool, which PyTorch and oneDNN use too. */
#include "threads.h"

#include <keyway/private/clock.h>
#include <math.h>
#include <omp.h>
#include <pthread.h>
#include <string.h>

/* A child would wait forever for workers that fork did not copy. The next parallel region starts new ones. */
static void stop_workers(void) {
    omp_pause_resource_all(omp_pause_soft);
}

void cpu_threads_init(kw_scope *s) {
    read_thread_setting(s);
    pthread_atfork(stop_workers, NULL, NULL);
}

static _Thread_local int own_limit;

int cpu_swap_thread_limit(int threads) {
    int before = own_limit;
    own_limit = (int)cpu_min(threads, MAX_THREADS);
    return before;
}

/* A thread's own limit counts, unless a busy machine allows fewer. */
static int limit_now(void) {
    int allowed = allowed_threads();
    return own_limit && (own_limit < allowed || allowed == thread_limit()) ? own_limit : allowed;
}

int cpu_largest_team(int64_t n, int64_t grain) {
    return n / 2 < grain || omp_in_parallel() ? 1 : (int)cpu_min(own_limit ?: thread_limit(), n / grain);
}

int cpu_team_size(int64_t n, int64_t grain) {
    return n / 2 < grain || omp_in_parallel() ? 1 : (int)cpu_min(limit_now(), n / grain);
}

/* One thread's run of the items. Each has a cache line to itself. */
typedef struct share {
    _Alignas(CPU_CACHE_LINE) int64_t next;
    int64_t end;
    double time_an_item; /* That its thread took. */
} share;

typedef struct team_job {
    cpu_task *task;
    cpu_scratch_task *scratch_task;
    void *context;
    char *scratch;
    size_t scratch_each;
    bool takes_single_items; /* A thread that has finished its run then helps with the others. */
} team_job;

static int64_t work_on(const team_job *job, share *run, char *scratch) {
    int64_t n_done = 0, piece = job->takes_single_items ? 1 : INT64_MAX / 4;
    for (int64_t begin; (begin = __atomic_fetch_add(&run->next, piece, __ATOMIC_RELAXED)) < run->end;) {
        int64_t end = cpu_min(begin + piece, run->end);
        if (job->task) job->task(job->context, begin, end);
        if (job->scratch_task) job->scratch_task(job->context, begin, end, scratch);
        n_done += end - begin;
    }
    return n_done;
}

/* OpenMP may have given fewer threads than were asked for. */
static void work_as_member(const team_job *job, share *runs, int team) {
    int member = omp_get_thread_num(), step = job->takes_single_items ? 1 : omp_get_num_threads();
    double start = milliseconds();
    int64_t n_done = 0;
    for (int i = member; i < team + member * job->takes_single_items; i += step) {
        n_done += work_on(job, &runs[i % team], job->scratch + member * job->scratch_each);
    }
    if (n_done > 0) runs[member].time_an_item = (milliseconds() - start) / (double)n_done;
}

/* It stands apart because clang starts OpenMP on entering any function that has a parallel region. */
static __attribute__((noinline)) void run_team(int team, int64_t n, const team_job *job) {
    share runs[team];
    for (int64_t i = 0, begin = 0; i < team; begin = runs[i++].end) {
        runs[i] = (share){begin, begin + n / team + (i < n % team), INFINITY};
    }
    double start = milliseconds(), quickest = INFINITY;
#pragma omp parallel num_threads(team)
    work_as_member(job, runs, team);
    for (int i = 0; i < team; i++) quickest = runs[i].time_an_item < quickest ? runs[i].time_an_item : quickest;
    double now = milliseconds();
    note_team(team, now, now - start, quickest * (double)n);
}

void cpu_share(int64_t n, int64_t grain, cpu_task *task, void *context) {
    int team = cpu_team_size(n, grain);
    if (team == 1) {
        task(context, 0, n);
    } else {
        run_team(team, n, &(team_job){task, .context = context});
    }
}

static void run_with_scratch(kw_scope *s, int64_t n, int team, size_t scratch_bytes, team_job job) {
    if (n <= 0 || !kw_ok(s)) return;
    job.scratch_each = (scratch_bytes / CPU_ALIGNMENT + 1) * CPU_ALIGNMENT;
    job.scratch = cpu_allocate(s, team * job.scratch_each);
    if (!job.scratch) return;
    for (int i = 0; i < team; i++) memset(job.scratch + i * job.scratch_each, 0, CPU_CACHE_LINE);
    if (team == 1) {
        job.scratch_task(job.context, 0, n, job.scratch);
    } else {
        run_team(team, n, &job);
    }
    cpu_free(job.scratch, team * job.scratch_each);
}

void cpu_parallel_with_scratch(kw_scope *s, int64_t n, int64_t grain, size_t scratch_bytes, cpu_scratch_task *task,
                               void *context) {
    run_with_scratch(s, n, cpu_team_size(n, grain), scratch_bytes, (team_job){NULL, task, context});
}

void cpu_parallel_items(kw_scope *s, int64_t n, int team, size_t scratch_bytes, cpu_scratch_task *task, void *context) {
    run_with_scratch(s, n, (int)cpu_min(team, n), scratch_bytes,
                     (team_job){NULL, task, context, .takes_single_items = true});
}
