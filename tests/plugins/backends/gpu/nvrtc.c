/* Every program compiles to machine code with NVRTC. */
#include "compiler.h"
#include "programs.h"
#include "support.h"

#include <string.h>

TestSuite(nvrtc, .init = open_scope, .fini = close_scope);

static void compile(const gpu_variant *variant, int capability) {
    static const gpu_driver driver = {GPU_CUDA_C};
    static const gpu_device device = {&driver, .group_size = GPU_LARGEST_GROUP, .has_float64 = true};
    const char *name = gpu_kernel_name(variant->kernel);
    const char *source = kw_format(s, "%sstatic_assert(sizeof(gpu_plan) == %zu, \"the host's plan differs\");\n",
                                   gpu_source(s, &device, variant), sizeof(gpu_plan));
    gpu_binary binary = cuda_compile(s, source, capability);
    cr_assert(kw_ok(s), "%s for %s: %s", name, kw_dtype_name(variant->type), kw_error_message(s));
    const char *section = kw_format(s, ".text.%s", name);
    cr_expect(memmem(binary.bytes, binary.size, section, strlen(section) + 1), "the cubin has no %s", section);
    kw_scope_reset(s);
}

/* Each general program, and one specialised program of each kernel. */
static void compile_all(int capability) {
    enum { FUTURE_MAJOR = 20 };
    cuda_open_compiler(s, FUTURE_MAJOR, capability);
    if (!kw_ok(s)) {
        kw_error_clear(s);
        cr_skip_test("NVRTC is absent, so the CUDA kernels are not compiled");
    }
    for (gpu_kernel kernel = 0; kernel < GPU_N_KERNELS; kernel++) {
        for (kw_dtype type = 0; type <= KW_BFLOAT16; type++) {
            if (gpu_kernel_has_type(kernel, type)) compile(&(gpu_variant){kernel, type}, capability);
        }
        kw_dtype type = gpu_kernel_has_type(kernel, KW_FLOAT32) ? KW_FLOAT32 : KW_INT64;
        int64_t each_operand = 0x010101010101;
        bool is_packed = kernel == GPU_MAP;
        compile(&(gpu_variant){kernel, type, true, is_packed, 1, type, KW_BFLOAT16 * each_operand, each_operand,
                               GPU_LARGEST_GROUP},
                capability);
    }
}

Test(nvrtc, compiles_every_program_for_sm_80) {
    compile_all(80);
}

Test(nvrtc, compiles_every_program_for_sm_90) {
    compile_all(90);
}
