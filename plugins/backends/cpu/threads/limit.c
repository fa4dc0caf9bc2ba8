/* The most threads that a kernel uses. */
#include "threads.h"

#include <keyway/plugin.h>
#include <math.h>
#include <omp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#ifdef HAS_HWLOC
#include <hwloc.h>
#endif

static int limit; /* 0 until a setting or the first large kernel has decided it. */

void read_thread_setting(kw_scope *s) {
    limit = (int)kw_setting_int(s, "runtime", "threads", 0, MAX_THREADS, 0);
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

/* How many numbers it could read, of at most two. */
static int read_numbers(const char *folder, const char *name, double *first, double *second) {
    char path[1024];
    FILE *file = snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path ? fopen(path, "re") : NULL;
    if (!file) return 0;
    int n = fscanf(file, "%lf %lf", first, second); /* NOLINT(cert-err34-c): what is no number is no quota. */
    fclose(file);
    return n;
}

/* In cores, by the files of either version of cgroups. */
static double quota_of(const char *folder) {
    double quota = -1, period = 1, unused;
    if (read_numbers(folder, "cpu.max", &quota, &period) < 2 &&
        read_numbers(folder, "cpu.cfs_period_us", &period, &unused) == 1) {
        read_numbers(folder, "cpu.cfs_quota_us", &quota, &unused);
    }
    return quota > 0 ? quota / period : INFINITY;
}

/* The least quota of the process's cgroup and of those above it. Threads beyond it would only use it up sooner. */
static double cpu_quota(void) {
    double least = INFINITY;
    FILE *groups = fopen("/proc/self/cgroup", "re");
    for (char line[512], folder[600]; groups && fgets(line, sizeof line, groups);) {
        char *rest = line + strcspn(line, ":") + 1, *controllers = strsep(&rest, ":");
        if (!rest || (*controllers && strcmp(controllers, "cpu") != 0 && strncmp(controllers, "cpu,", 4) != 0))
            continue;
        int root = snprintf(folder, sizeof folder, "/sys/fs/cgroup%s", *controllers ? "/cpu" : "");
        snprintf(folder + root, sizeof folder - root, "%.*s/", (int)strcspn(rest, "\n"), rest);
        for (char *slash; (slash = strrchr(folder + root, '/'));) {
            *slash = '\0';
            least = fmin(least, quota_of(folder));
        }
    }
    if (groups) fclose(groups);
    return least;
}

/* OpenMP's own count is OMP_NUM_THREADS, or else every hardware thread; two on one core would share its
 * vector units. */
static void decide_limit(void) {
    /* OpenMP and hwloc obey the environment even in a setuid process, and hwloc loads plugins by it. */
    if (limit <= 0 && getauxval(AT_SECURE)) limit = omp_get_num_procs();
    if (limit > 0) return;
    /* Told to bind threads, OpenMP has already narrowed the process's affinity to the first place. */
    bool openmp_decides = getenv("OMP_NUM_THREADS") || omp_get_proc_bind() != omp_proc_bind_false;
    int cores = openmp_decides ? 0 : usable_cores();
    limit = cores > 0 ? cores : omp_get_max_threads();
    if (!getenv("OMP_NUM_THREADS")) limit = (int)fmax(1, fmin(limit, round(cpu_quota())));
}

int thread_limit(void) {
    static pthread_once_t decided = PTHREAD_ONCE_INIT;
    pthread_once(&decided, decide_limit);
    return limit;
}
