/* The CPU backend's threads, for plugins that have CPU kernels of their own. The plugin "cpu" serves these calls. */
#pragma once

#include <keyway/runtime.h>

/* Works on the items from `begin` up to `end`. It runs on any thread, so it calls no operator and uses no scope. */
typedef void kw_cpu_task(void *context, int64_t begin, int64_t end);

typedef struct kw_cpu_service {
    size_t struct_size;
    int (*team_size)(int64_t n, int64_t grain);
    void (*share)(int64_t n, int64_t grain, kw_cpu_task *task, void *context);
} kw_cpu_service;

KW_SERVICE(cpu, "cpu")

/* How many threads a large kernel uses. */
static inline int kw_cpu_threads(kw_scope *s) {
    const kw_cpu_service *cpu = kw_cpu_table(s);
    return cpu ? cpu->team_size(INT64_MAX, 1) : 1;
}

/* Gives each thread one run of the `n` items, of at least `grain` (1 or more), and waits for them all. */
static inline void kw_parallel_for(kw_scope *s, int64_t n, int64_t grain, kw_cpu_task *task, void *context) {
    const kw_cpu_service *cpu = kw_cpu_table(s);
    if (cpu && n > 0) cpu->share(n, grain, task, context);
}
