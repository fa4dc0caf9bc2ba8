/* The programs that this process has built or loaded. They are never released, so finding one takes no lock. */
#include "programs.h"
#include "hash_map.h"

#include <stdlib.h>
#include <string.h>

typedef struct program {
    const gpu_device *device;
    gpu_variant variant;
    void *kernel;
    const struct program *next;
} program;

enum { N_BUCKETS = 256 };
static const program *buckets[N_BUCKETS];
static pthread_mutex_t building = PTHREAD_MUTEX_INITIALIZER;
static const char *backend_name;

void gpu_programs_init(const char *backend) {
    backend_name = backend;
}

static size_t used_bytes(const gpu_variant *variant) {
    return offsetof(gpu_variant, formula) + variant->n_formula_steps * sizeof *variant->formula;
}

static void *find(const program *const *bucket, const gpu_device *device, const gpu_variant *variant) {
    for (const program *p = __atomic_load_n(bucket, __ATOMIC_ACQUIRE); p; p = p->next) {
        if (p->device == device && memcmp(&p->variant, variant, used_bytes(variant)) == 0) return p->kernel;
    }
    return NULL;
}

/* A binary that the driver no longer takes is built again. */
static void *load_cached(kw_scope *s, const gpu_device *device, const char *key, const char *name) {
    gpu_binary binary = {0};
    binary.bytes = (void *)kw_program_cache_find(s, backend_name, key, &binary.size);
    if (!binary.bytes) return NULL;
    void *kernel = device->driver->load(s, device, binary, name);
    kw_error_clear(s);
    return kernel;
}

static void *load_or_build(kw_scope *s, const gpu_device *device, const gpu_variant *variant) {
    const char *name = gpu_kernel_name(variant->kernel), *source = gpu_source(s, device, variant);
    const char *key = kw_format(s, "%s\n%s", device->identity, source);
    void *kernel = load_cached(s, device, key, name);
    if (!kernel && kw_ok(s)) {
        gpu_binary binary = {0};
        kernel = device->driver->build(s, device, source, name, &binary);
        kw_error_context(s, "building the kernel %s for %s", name, kw_dtype_name(variant->type));
        if (kw_ok(s) && binary.size > 0) kw_program_cache_store(s, backend_name, key, binary.bytes, binary.size);
    }
    return kw_ok(s) ? kernel : NULL;
}

static void *add(kw_scope *s, const program **bucket, const gpu_device *device, const gpu_variant *variant) {
    kw_scope work = kw_scope_within(s);
    void *kernel = load_or_build(&work, device, variant);
    kw_scope_close(&work);
    program *added = kernel ? malloc(sizeof *added) : NULL;
    if (added) {
        *added = (program){device, *variant, kernel, *bucket};
        __atomic_store_n(bucket, added, __ATOMIC_RELEASE);
    }
    return kernel;
}

void *gpu_program(kw_scope *s, const gpu_device *device, const gpu_variant *variant) {
    const program **bucket = &buckets[hash_bytes(variant, used_bytes(variant)) % N_BUCKETS];
    void *kernel = find(bucket, device, variant);
    if (kernel) return kernel;
    pthread_mutex_lock(&building);
    kernel = find(bucket, device, variant) ?: add(s, bucket, device, variant);
    pthread_mutex_unlock(&building);
    return kernel;
}
