/* Compiling kernels with NVRTC. */
#include "compiler.h"

#include "api.h"
#include "io/late_library.h"

#include <glob.h>
#include <stdlib.h>

static struct { NVRTC_FUNCTIONS(CUDA_MEMBER) } nvrtc;

const char *cuda_library_folder;

enum { MOST_FILES = 64 };

static void add_matches(kw_scope *s, const char *pattern, const char **files, int64_t *n) {
    glob_t found;
    if (glob(pattern, GLOB_BRACE, NULL, &found) != 0) return;
    for (size_t i = 0; i < found.gl_pathc && *n < MOST_FILES; i++)
        files[(*n)++] = kw_format(s, "%s", found.gl_pathv[i]);
    globfree(&found);
}

kw_names cuda_library_files(kw_scope *s, const char *name, int major) {
    const char *home = secure_getenv("HOME");
    const char *prefixes[] = {secure_getenv("CUDA_HOME"),
                              secure_getenv("VIRTUAL_ENV"),
                              secure_getenv("CONDA_PREFIX"),
                              home ? kw_format(s, "%s/.local", home) : NULL,
                              "/usr/local/cuda",
                              "/usr/local",
                              "/usr"};
    const char **files = kw_alloc(s, MOST_FILES, sizeof *files);
    int64_t n = 0;
    for (int version = major; version >= CUDA_OLDEST_MAJOR && files && cuda_library_folder; version--)
        add_matches(s, kw_format(s, "%s/%s.%d", cuda_library_folder, name, version), files, &n);
    for (int version = major; version >= CUDA_OLDEST_MAJOR && files && n < MOST_FILES; version--)
        files[n++] = kw_format(s, "%s.%d", name, version);
    for (int version = major; version >= CUDA_OLDEST_MAJOR && files; version--) {
        for (int i = 0; i < KW_COUNT(prefixes); i++) {
            const char *folders = "{lib64,lib,lib/python3*/*-packages/nvidia/*/lib}";
            if (prefixes[i] && *prefixes[i] == '/')
                add_matches(s, kw_format(s, "%s/%s/%s.%d", prefixes[i], folders, name, version), files, &n);
        }
    }
    return (kw_names){files, n};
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

/* The first that knows the device itself; or else the one that comes nearest, whose PTX the driver finishes. */
const char *cuda_open_compiler(kw_scope *s, int major, int capability) {
    kw_names files = cuda_library_files(s, "libnvrtc.so", major), symbols = KW_NAMES(NVRTC_FUNCTIONS(NVRTC_SYMBOL));
    kw_names chosen = files;
    for (int i = 0, best = 0; i < files.n && best != capability; i++) {
        kw_scope attempt = kw_scope_open();
        kw_names one = {files.at + i, 1};
        int known = open_late_library(&attempt, one, symbols, &nvrtc) ? choose_architecture(&attempt, capability) : 0;
        kw_scope_close(&attempt);
        if (known > best) best = known, chosen = one;
    }
    int version[2] = {0};
    if (open_late_library(s, chosen, symbols, &nvrtc)) nvrtc.Version(&version[0], &version[1]);
    return kw_format(s, "NVRTC %d.%d", version[0], version[1]);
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
