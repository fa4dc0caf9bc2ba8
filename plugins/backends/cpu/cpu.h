/* How the files of this plugin hand in kernels, pick an instruction set and share work among threads.
 * It leaves out keyway/ops.h, so that a new schema does not rebuild the loops. */
#pragma once

#include <keyway/call.h>
#include <keyway/primitives.h>
#include <keyway/private/cpu_state.h>
#include <keyway/shapes.h>

static inline int64_t cpu_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t cpu_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t cpu_ceil_div(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

static inline int64_t cpu_round_up(int64_t n, int64_t unit) {
    return cpu_ceil_div(n, unit) * unit;
}

/* The files of `cpu_isa_sources` are compiled once for each instruction set, with CPU_ISA set to its number.
 * The others have this. */
enum { CPU_ANY_ISA = -1 };

#ifndef CPU_ISA
#define CPU_ISA CPU_ANY_ISA
#endif

/* The best that the processor and the configuration allow. Fixed once the plugin has loaded. */
extern int cpu_isa __attribute__((visibility("hidden")));

/* Its extensions for products of bytes and of int16, and for those of bfloat16. */
extern __attribute__((visibility("hidden"))) bool cpu_has_vnni, cpu_has_bfloat16;

/* A function or table of such a file that other files use:
 *     in a header   CPU_DECLARE_VARIANTS(const loop_table, loops);
 *     in the file   const loop_table CPU_VARIANT(loops) = {...};
 *     anywhere      const loop_table *table = CPU_CHOOSE(loops);
 * For a function, the type is a typedef of the function, not of a pointer to it. */
#define CPU_VARIANT(name) CPU_VARIANT_FOR(name, CPU_ISA)
#define CPU_VARIANT_FOR(name, isa) CPU_PASTE(name, isa)
#define CPU_PASTE(name, isa) name##_isa##isa
#define CPU_DECLARE_VARIANTS(type, name)                                                                               \
    extern __attribute__((visibility("hidden"))) type name##_isa0, name##_isa1, name##_isa2
#ifdef __x86_64__
#define CPU_CHOOSE(name) (cpu_isa == CPU_AVX512 ? &name##_isa2 : cpu_isa == CPU_AVX2 ? &name##_isa1 : &name##_isa0)
#else
#define CPU_CHOOSE(name) (&name##_isa0)
#endif

typedef struct cpu_kernel {
    const char *op;
    kw_kernel kernel;
    const void *data; /* Reaches the kernel as c->data. */
} cpu_kernel;

typedef struct cpu_family {
    const cpu_kernel *kernels;
    int32_t n_kernels;
    int32_t isa;
} cpu_family;

/* Once in a file: CPU_KERNELS({"prim::iota", iota}, ...); The linker gathers the families. Of a file that is
 * compiled for each instruction set, only the chosen copy is registered. */
#define CPU_KERNELS(...)                                                                                               \
    static const cpu_kernel family_kernels[] = {__VA_ARGS__};                                                          \
    CPU_FAMILY(family_kernels)
#define CPU_FAMILY(kernels)                                                                                            \
    __attribute__((used, section("cpu_families"))) static const cpu_family family = {kernels, KW_COUNT(kernels),       \
                                                                                     CPU_ISA}

/* How a fused kernel starts. True if it `suits` the call, whose arguments are then checked and whose results are
 * allocated. Otherwise the call has failed, or the decomposition has served it. */
static inline bool cpu_accept(kw_call *c, bool suits) {
    if (suits) return kw_allocate_results(c);
    kw_decline(c);
    return false;
}

/* Host memory, aligned to CPU_ALIGNMENT. It is given back with the size that was asked for. */
enum { CPU_CACHE_LINE = 64, CPU_ALIGNMENT = CPU_CACHE_LINE };
void cpu_memory_init(kw_scope *s);
void *cpu_allocate(kw_scope *s, size_t bytes);
void cpu_free(void *memory, size_t bytes);

/* The same, uninitialised and owned by the scope. NULL once the scope has failed. */
void *cpu_temporary(kw_scope *s, size_t bytes);

/* For runs that are too short for the processor to see where they lead. The memory need not exist. */
static inline void cpu_prefetch(const char *at, int64_t bytes) {
    for (int64_t i = 0; i < bytes; i += CPU_CACHE_LINE) __builtin_prefetch(at + i, 0, 2);
    __builtin_prefetch(at + bytes - 1, 0, 2);
}

/* About how many elements of light work repay waking another thread. */
enum { CPU_GRAIN = 32768 };

/* The grain for items that each cost as much as `cost` such elements. */
static inline int64_t cpu_grain_for(int64_t cost) {
    return cost > 0 ? cpu_ceil_div(CPU_GRAIN, cost) : CPU_GRAIN;
}

void cpu_threads_init(kw_scope *s);

/* How many threads share `n` items, if each is to have at least `grain`: now, and on an idle machine. A result must not
 * depend on the first. */
int cpu_team_size(int64_t n, int64_t grain);
int cpu_swap_thread_limit(int threads);
int cpu_largest_team(int64_t n, int64_t grain);

/* Works on the items from `begin` up to `end`. It runs on any thread, so it calls no operator and uses no scope. */
typedef void cpu_task(void *context, int64_t begin, int64_t end);

void cpu_share(int64_t n, int64_t grain, cpu_task *task, void *context);

/* Gives each thread of the team one run of the `n` items. Inside a task, it runs them all on that thread. */
static inline void cpu_parallel_for(int64_t n, int64_t grain, cpu_task *task, void *context) {
    if (n / 2 >= grain) {
        cpu_share(n, grain, task, context);
    } else if (n > 0) {
        task(context, 0, n);
    }
}

/* The same, where each thread has `scratch_bytes` of aligned memory to itself. Its first cache line starts as
 * zeros, so a task can note there what the rest holds. */
typedef void cpu_scratch_task(void *context, int64_t begin, int64_t end, void *scratch);
void cpu_parallel_with_scratch(kw_scope *s, int64_t n, int64_t grain, size_t scratch_bytes, cpu_scratch_task *task,
                               void *context);

/* The same for items of some microseconds each. A thread starts on its own run of them, and then takes any that are
 * left. */
void cpu_parallel_items(kw_scope *s, int64_t n, int team, size_t scratch_bytes, cpu_scratch_task *task, void *context);
