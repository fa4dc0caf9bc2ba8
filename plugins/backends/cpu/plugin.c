/* Claims the CPU backend, picks the instruction set and registers the kernels. */
#include "convert.h"
#include "graph/compile.h"
#include "products/blas.h"

#include <keyway/cpu.h>
#include <keyway/plugin.h>

int cpu_isa;

extern const cpu_family families_begin[] __asm__("__start_cpu_families") __attribute__((weak, visibility("hidden")));
extern const cpu_family families_end[] __asm__("__stop_cpu_families") __attribute__((weak, visibility("hidden")));

/* These are the features that meson.build compiles for. Every processor with AVX2 has F16C. */
static int processor_isa(void) {
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return CPU_BASELINE;
    bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return has_avx512 ? CPU_AVX512 : CPU_AVX2;
#else
    return CPU_BASELINE;
#endif
}

static int32_t count_devices(kw_scope *s) {
    (void)s;
    return 1;
}

static void *allocate(kw_scope *s, int32_t index, size_t bytes) {
    (void)index;
    return cpu_allocate(s, bytes);
}

static void release(int32_t index, void *memory, size_t bytes) {
    (void)index;
    cpu_free(memory, bytes);
}

static void copy(kw_scope *s, kw_place to, kw_place from, size_t bytes) {
    (void)s;
    cpu_copy_bytes((char *)to.memory + to.offset, (const char *)from.memory + from.offset, bytes);
}

static void register_family(kw_scope *s, kw_key key, const cpu_family *family) {
    for (int32_t i = 0; i < family->n_kernels; i++) {
        const cpu_kernel *row = &family->kernels[i];
        kw_register(s, &(kw_kernel_spec){sizeof(kw_kernel_spec), row->op, key, row->kernel, row->data});
    }
}

static void init(kw_scope *s) {
    int64_t highest = kw_setting_choice(s, "cpu", "isa", KW_NAMES("baseline", "avx2", "avx512"), CPU_AVX512);
    cpu_isa = (int)cpu_min(processor_isa(), highest);
    cpu_memory_init(s);
    cpu_threads_init(s);
    cpu_blas_init(s);
    static const kw_cpu_service service = {sizeof service, cpu_team_size, cpu_share};
    kw_provide(s, "cpu", &service);

    kw_key key =
        kw_claim_backend(s, &(kw_backend){sizeof(kw_backend), .name = "cpu", .key = "CPU", .count = count_devices,
                                          .allocate = allocate, .free = release, .copy = copy, .compile = cpu_compile,
                                          .run = cpu_run_program, .plain_runs = 1});
    kw_serve_dense(s, key);
    cpu_compile_init(s, key);
    for (const cpu_family *family = families_begin; family < families_end; family++) {
        if (family->isa == CPU_ANY_ISA || family->isa == cpu_isa) register_family(s, key, family);
    }
}

KW_PLUGIN(.name = "cpu", .init = init);
