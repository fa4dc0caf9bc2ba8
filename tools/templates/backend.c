/* The device "acme". As it stands this is a level 1 backend: it holds tensors, and Keyway runs their operators on the
 * CPU. Put your driver's calls in the first four functions, and then add kernels, starting with the one that
 * `keyway run` ranks highest. <keyway/plugin.h> describes the optional parts: streams, events and pinned memory. */
#include <keyway/plugin.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Called once, at first use, so start the driver here. If there is no hardware, say why:
 *     kw_fail(s, KW_DEVICE_ERROR, "the driver found no card"); */
static int32_t count_devices(kw_scope *s) {
    (void)s;
    return 1;
}

/* Any handle will do, as Keyway never looks into it or adds to it. NULL means that the device is full. Keyway caches
 * blocks, so this may be slow. */
static void *allocate(kw_scope *s, int32_t index, size_t bytes) {
    (void)s, (void)index;
    return malloc(bytes);
}

static void release(int32_t index, void *memory, size_t bytes) {
    (void)index, (void)bytes;
    free(memory);
}

/* A side with the index -1 is the host, and its `memory` is an address. Otherwise that is one of your handles. */
static void copy(kw_scope *s, kw_place to, kw_place from, size_t bytes) {
    (void)s;
    memmove((char *)to.memory + to.offset, (const char *)from.memory + from.offset, bytes);
}

/* Optional: how much memory the device has. */
static size_t capacity(kw_scope *s, int32_t index) {
    (void)s, (void)index;
    return (size_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
}

typedef struct kernel_row {
    const char *op;
    kw_kernel kernel;
} kernel_row;

/* Your kernels: the primitives of <keyway/primitives.h>, such as {"prim::matmul", matmul}, or any other operator. A
 * kernel passes what it cannot do to kw_decline. */
static const kernel_row kernels[] = {
    {NULL, NULL},
};

static void init(kw_scope *s) {
    kw_backend backend = {
        .struct_size = sizeof backend,
        .name = "acme",
        .key = NULL, /* A known key such as "XPU"; or NULL for the first free PrivateUse key, or a new one. */
        .dtypes = 0, /* All of them. Or list them: 1 << KW_FLOAT32 | 1 << KW_INT32 | 1 << KW_BOOL. */
        .later_dtypes = UINT64_MAX, /* uint16, float8 and the others past bfloat16 are held only if listed. */
        .count = count_devices,
        .allocate = allocate,
        .free = release,
        .copy = copy,
        .capacity = capacity,
    };
    kw_key key = kw_add_backend(s, &backend);
    for (const kernel_row *row = kernels; row->op; row++) kw_register_kernel(s, row->op, key, row->kernel);
}

KW_PLUGIN(.name = "acme", .init = init);
