/* A plugin for the command's tests: a device whose memory the host cannot read, a backend with no device, a
 * layer, and a few operators, so that the tests need none of ATen's. */
#include <keyway/plugin.h>
#include <stdlib.h>

static int32_t count_two(kw_scope *s) {
    (void)s;
    return 2;
}

static int32_t count_none(kw_scope *s) {
    kw_fail(s, KW_DEVICE_ERROR, "the cable is unplugged");
    return 0;
}

static void *allocate(kw_scope *s, int32_t index, size_t bytes) {
    (void)index;
    void *memory = malloc(bytes);
    if (!memory) kw_fail(s, KW_OUT_OF_MEMORY, "the gadget is full");
    return memory;
}

static void release(int32_t index, void *memory, size_t bytes) {
    (void)index, (void)bytes;
    free(memory);
}

/* The device holds every bit inverted. */
static void copy(kw_scope *s, kw_place to, kw_place from, size_t bytes) {
    (void)s;
    unsigned char mask = (to.index < 0) != (from.index < 0) ? 0xff : 0;
    for (size_t i = 0; i < bytes; i++) {
        ((unsigned char *)to.memory)[to.offset + i] = ((unsigned char *)from.memory)[from.offset + i] ^ mask;
    }
}

static void echo(kw_call *c) {
    for (int i = 0; i < c->n_results; i++) kw_return_value(c, c->args[i]);
}

/* Swaps the halves of the storage. */
static void rotate(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_storage *storage = kw_arg_tensor(c, 0)->storage;
    size_t half = storage->bytes / 2;
    kw_storage *first = kw_storage_new(s, storage->device, half);
    kw_storage_copy(s, first, 0, storage, 0, half);
    kw_storage_copy(s, storage, 0, storage, half, half);
    kw_storage_copy(s, storage, half, first, 0, half);
}

static void define(kw_scope *s, const char *name, const char *signature, kw_kernel kernel) {
    kw_define(s, kw_format(s, "%s%s", name, signature), "test shiny");
    kw_register_kernel(s, name, kw_find_key(s, "CompositeExplicitAutograd"), kernel);
}

static void init(kw_scope *s) {
    kw_backend backend = {sizeof backend, "gadget", "MTIA", 0, count_two, allocate, release, copy};
    kw_key gadget = kw_claim_backend(s, &backend);
    kw_claim_backend(s, &(kw_backend){sizeof backend, "absent", "IPU", 0, count_none, allocate, release, copy});
    kw_key watch = kw_claim_layer(s, "Watch", &(kw_layer){sizeof(kw_layer), .above = "Tracer"});
    kw_register_fallback(s, watch, kw_redispatch);

    define(s, "gadget::same", "(Tensor(a) self) -> Tensor(a)", echo);
    kw_register_kernel(s, "gadget::same", gadget, echo);
    define(s, "gadget::echo.number", "(Scalar x=7) -> Scalar", echo);
    define(s, "gadget::echo.lists", "(Tensor[] a, int[] b, bool[] c) -> (Tensor[], int[], bool[])", echo);
    define(s, "gadget::echo.options",
           "(ScalarType a, *, MemoryFormat b, Device c) -> (ScalarType, MemoryFormat, Device)", echo);
    define(s, "gadget::rotate_", "(Tensor(a!) self) -> ()", rotate);
    kw_define(s, "gadget::make(Tensor? like=None, *, Layout? layout=None, Device? device=None) -> Tensor", NULL);
}

KW_PLUGIN(.name = "gadget", .init = init);
