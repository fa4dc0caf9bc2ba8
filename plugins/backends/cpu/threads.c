/* The threads that kernels share: OpenMP's pool, with a limit of Keyway's own. */
#include "cpu.h"

#include <keyway/plugin.h>
#include <omp.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/auxv.h>
#ifdef HAS_HWLOC
#include <hwloc.h>
#endif

enum { MAX_THREADS = 4096 };

static int thread_limit; /* 0 until a setting or the first large kernel has decided it. */
static pthread_once_t limit_decided = PTHREAD_ONCE_INIT;

/* A child would wait forever for workers that fork did not copy. The next parallel region starts new ones. */
static void stop_workers(void) {
    omp_pause_resource_all(omp_pause_soft);
}

void cpu_threads_init(kw_scope *s) {
    thread_limit = (int)kw_setting_int(s, "runtime", "threads", 0, MAX_THREADS, 0);
    pthread_atfork(stop_workers, NULL, NULL);
}

/* The physical cores that the process may run on, or 0 if that is unknown. */
static int usable_cores(void) {
#ifdef HAS_HWLOC
    if (getauxval(AT_SECURE)) return 0; /* hwloc loads the plugins and files that the environment names. */
    hwloc_topology_t topology;
    if (hwloc_topology_init(&topology) != 0) return 0;
    hwloc_topology_set_all_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    hwloc_topology_set_type_filter(topology, HWLOC_OBJ_CORE, HWLOC_TYPE_FILTER_KEEP_ALL);
    /* Without the last flag, hwloc moves the calling thread from core to core to ask each one. */
    hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_IS_THISSYSTEM | HWLOC_TOPOLOGY_FLAG_RESTRICT_TO_CPUBINDING |
                                           HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
    int cores = hwloc_topology_load(topology) == 0 ? hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_CORE) : 0;
    hwloc_topology_destroy(topology);
    return cores;
#else
    return 0;
#endif
}

/* OpenMP's own count is OMP_NUM_THREADS, or else every hardware thread; two on one core would share its
 * vector units. */
static void decide_limit(void) {
    /* OpenMP and hwloc obey the environment even in a setuid process, and hwloc loads plugins by it. */
    if (thread_limit <= 0 && getauxval(AT_SECURE)) thread_limit = omp_get_num_procs();
    if (thread_limit > 0) return;
    /* Told to bind threads, OpenMP has already narrowed the process's affinity to the first place. */
    bool openmp_decides = getenv("OMP_NUM_THREADS") || omp_get_proc_bind() != omp_proc_bind_false;
    int cores = openmp_decides ? 0 : usable_cores();
    thread_limit = cores > 0 ? cores : omp_get_max_threads();
}

int cpu_team_size(int64_t n, int64_t grain) {
    if (n / 2 < grain || omp_in_parallel()) return 1;
    pthread_once(&limit_decided, decide_limit);
    return (int)cpu_min(thread_limit, n / grain);
}

typedef struct run {
    int64_t begin, end;
} run;

/* The calling member's part of `n` items. OpenMP may have given fewer threads than were asked for. */
static run own_run(int64_t n) {
    int64_t member = omp_get_thread_num(), team = omp_get_num_threads();
    int64_t begin = member * (n / team) + cpu_min(member, n % team);
    return (run){begin, begin + n / team + (member < n % team)};
}

/* These two stand apart because clang starts OpenMP on entering any function that has a parallel region. */
static __attribute__((noinline)) void run_team(int team, int64_t n, cpu_task *task, void *context) {
#pragma omp parallel num_threads(team)
    {
        run own = own_run(n);
        task(context, own.begin, own.end);
    }
}

static __attribute__((noinline)) void run_team_with_scratch(int team, int64_t n, cpu_scratch_task *task, void *context,
                                                            char *scratch, size_t each) {
#pragma omp parallel num_threads(team)
    {
        run own = own_run(n);
        task(context, own.begin, own.end, scratch + omp_get_thread_num() * each);
    }
}

void cpu_share(int64_t n, int64_t grain, cpu_task *task, void *context) {
    int team = cpu_team_size(n, grain);
    if (team == 1) {
        task(context, 0, n);
    } else {
        run_team(team, n, task, context);
    }
}

void cpu_parallel_with_scratch(kw_scope *s, int64_t n, int64_t grain, size_t scratch_bytes, cpu_scratch_task *task,
                               void *context) {
    if (n <= 0 || !kw_ok(s)) return;
    int team = cpu_team_size(n, grain);
    size_t each = (scratch_bytes / CPU_ALIGNMENT + 1) * CPU_ALIGNMENT;
    char *scratch = cpu_allocate(s, team * each);
    if (!scratch) return;
    if (team == 1) {
        task(context, 0, n, scratch);
    } else {
        run_team_with_scratch(team, n, task, context, scratch, each);
    }
    cpu_free(scratch, team * each);
}
