/* Compiling kernels with NVRTC. */
#include "compiler.h"

#include "api.h"
#include "io/late_library.h"

static struct { NVRTC_FUNCTIONS(CUDA_MEMBER) } nvrtc;

kw_names cuda_library_files(kw_scope *s, const char *name, int major) {
    int n = major - CUDA_OLDEST_MAJOR + 1;
    const char **files = kw_alloc(s, n, sizeof *files);
    for (int i = 0; files && i < n; i++) files[i] = kw_format(s, "%s.%d", name, major - i);
    return (kw_names){files, files ? n : 0};
}

const char *cuda_open_compiler(kw_scope *s, int major) {
    kw_names files = cuda_library_files(s, "libnvrtc.so", major);
    int version[2] = {0};
    if (open_late_library(s, files, KW_NAMES(NVRTC_FUNCTIONS(NVRTC_SYMBOL)), &nvrtc)) {
        nvrtc.Version(&version[0], &version[1]);
    }
    return kw_format(s, "NVRTC %d.%d", version[0], version[1]);
}

static bool check(kw_scope *s, int status) {
    if (status != 0) kw_fail(s, KW_DEVICE_ERROR, "NVRTC failed with error %d", status);
    return kw_ok(s);
}

/* The newest that NVRTC knows and the device can run. */
static int choose_architecture(kw_scope *s, int capability) {
    int n = 0, best = 0;
    int *known = check(s, nvrtc.GetNumSupportedArchs(&n)) ? kw_alloc(s, n, sizeof *known) : NULL;
    if (!known || !check(s, nvrtc.GetSupportedArchs(known))) return 0;
    for (int i = 0; i < n; i++) {
        if (known[i] <= capability && known[i] > best) best = known[i];
    }
    if (!best) kw_fail(s, KW_DEVICE_ERROR, "this NVRTC is too new for a device of architecture sm_%d", capability);
    return best;
}

static gpu_binary fetch(kw_scope *s, void *program, int (*measure)(void *, size_t *), int (*get)(void *, char *)) {
    gpu_binary text = {0};
    if (check(s, measure(program, &text.size))) text.bytes = kw_alloc(s, text.size, 1);
    return text.bytes && check(s, get(program, text.bytes)) ? text : (gpu_binary){0};
}

static void destroy(void *program) {
    nvrtc.DestroyProgram(&program);
}

gpu_binary cuda_compile(kw_scope *s, const char *source, int capability) {
    int architecture = choose_architecture(s, capability);
    bool is_exact = architecture == capability;
    const char *options[] = {kw_format(s, "--gpu-architecture=%s_%d", is_exact ? "sm" : "compute", architecture),
                             "--device-as-default-execution-space", "--disable-warnings"};
    void *program = NULL;
    if (!kw_ok(s) || !check(s, nvrtc.CreateProgram(&program, source, "keyway.cu", 0, NULL, NULL)))
        return (gpu_binary){0};
    kw_defer(s, destroy, program);
    int status = kw_ok(s) ? nvrtc.CompileProgram(program, KW_COUNT(options), options) : 0;
    if (status != 0) {
        const char *log = fetch(s, program, nvrtc.GetProgramLogSize, nvrtc.GetProgramLog).bytes;
        kw_fail(s, KW_DEVICE_ERROR, "NVRTC failed with error %d: %.2000s", status, log ?: "");
    }
    if (!kw_ok(s)) return (gpu_binary){0};
    if (is_exact) return fetch(s, program, nvrtc.GetCUBINSize, nvrtc.GetCUBIN);
    return fetch(s, program, nvrtc.GetPTXSize, nvrtc.GetPTX);
}
