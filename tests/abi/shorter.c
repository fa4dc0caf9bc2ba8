/* A plugin whose structs end early. What lies beyond each struct_size would be refused, or crash, if it were read. */
#include <keyway/plugin.h>
#include <stdlib.h>
#include <string.h>

/* Copies the struct, ends it before `field`, and spoils the rest. */
#define CUT(value, field) cut(s, &(value), offsetof(__typeof__(value), field), sizeof(value))

static const void *cut(kw_scope *s, const void *whole, size_t kept, size_t size) {
    size_t *shorter = kw_alloc(s, 1, size);
    if (!shorter) return whole;
    memset(shorter, 0xa5, size);
    memcpy(shorter, whole, kept);
    *shorter = kept;
    return shorter;
}

static int32_t count_devices(kw_scope *s) {
    (void)s;
    return 1;
}

static void *allocate(kw_scope *s, int32_t index, size_t bytes) {
    (void)s, (void)index;
    return calloc(1, bytes);
}

static void release(int32_t index, void *memory, size_t bytes) {
    (void)index, (void)bytes;
    free(memory);
}

static void copy(kw_scope *s, kw_place to, kw_place from, size_t bytes) {
    (void)s;
    memmove((char *)to.memory + to.offset, (char *)from.memory + from.offset, bytes);
}

static void give_seven(kw_call *c) {
    kw_return_value(c, kw_int(7));
}

static void init(kw_scope *s) {
    kw_backend backend = {.name = "old", .count = count_devices, .allocate = allocate, .free = release, .copy = copy};
    kw_add_backend(s, CUT(backend, open_stream));

    kw_layer layer = {.above = "Autograd"};
    kw_key key = kw_claim_layer(s, "OldLayer", CUT(layer, below));
    kw_register_fallback(s, key, kw_redispatch);

    kw_define(s, "old::seven() -> int", NULL);
    kw_kernel_spec spec = {.op = "old::seven", .key = kw_find_key(s, "CPU"), .kernel = give_seven};
    kw_register(s, CUT(spec, data));
    kw_rules rules = {.shape = give_seven};
    kw_register_rules(s, "old::seven", CUT(rules, lowering));
}

KW_PLUGIN(.name = "shorter", .init = init);
