/* Claims the CPU backend, picks the instruction set and registers the kernels. */
#include "convert.h"
#include "gemm/blas.h"

#include <keyway/cpu.h>
#include <keyway/plugin.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

int cpu_isa;
bool cpu_has_vnni, cpu_has_bfloat16;

extern const cpu_family families_begin[] __asm__("__start_cpu_families") __attribute__((weak, visibility("hidden")));
extern const cpu_family families_end[] __asm__("__stop_cpu_families") __attribute__((weak, visibility("hidden")));

/* These are the features that meson.build compiles for. Every processor with AVX2 has F16C. */
static void choose_isa(kw_scope *s, kw_cpu_state_service *chosen) {
    int64_t highest = kw_setting_choice(s, "cpu", "isa", KW_NAMES("baseline", "avx2", "avx512"), CPU_AVX512);
    int best = CPU_BASELINE;
#ifdef __x86_64__
    bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) best = has_avx512 ? CPU_AVX512 : CPU_AVX2;
    chosen->has_vnni = cpu_min(best, highest) == CPU_AVX512 && __builtin_cpu_supports("avx512vnni");
    chosen->has_bfloat16 = cpu_min(best, highest) == CPU_AVX512 && __builtin_cpu_supports("avx512bf16");
    unsigned features[4] = {0};
    __get_cpuid_count(7, 1, &features[0], &features[1], &features[2], &features[3]);
    cpu_has_vnni = chosen->has_vnni || (cpu_min(best, highest) == CPU_AVX2 && features[0] & bit_AVXVNNI);
    cpu_has_bfloat16 = chosen->has_bfloat16;
#endif
    cpu_isa = chosen->isa = (int)cpu_min(best, highest);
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

/* They give way, so that a new one does not clash with a plugin that already has its own. */
static void register_family(kw_scope *s, kw_key key, const cpu_family *family) {
    for (int32_t i = 0; i < family->n_kernels; i++) {
        const cpu_kernel *row = &family->kernels[i];
        kw_kernel_spec spec = {sizeof spec, row->op, key, row->kernel, row->data, .overrides = ""};
        kw_register(s, &spec);
    }
}

static void init(kw_scope *s) {
    static kw_cpu_state_service state = {sizeof state, cpu_team_size, cpu_swap_thread_limit};
    choose_isa(s, &state);
    cpu_memory_init(s);
    cpu_threads_init(s);
    cpu_blas_init(s);
    static const kw_cpu_service service = {sizeof service, cpu_largest_team, cpu_share};
    kw_provide(s, "cpu", &service);
    kw_provide(s, "cpu_state", &state);

    kw_key key = kw_claim_backend(s, &(kw_backend){sizeof(kw_backend), .name = "cpu", .key = "CPU",
                                                   .count = count_devices, .allocate = allocate, .free = release,
                                                   .copy = copy, .later_dtypes = UINT64_MAX});
    kw_serve_dense(s, key);
    for (const cpu_family *family = families_begin; family < families_end; family++) {
        if (family->isa == CPU_ANY_ISA || family->isa == cpu_isa) register_family(s, key, family);
    }
}

KW_PLUGIN(.name = "cpu", .init = init);
