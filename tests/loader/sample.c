/* Plugins, sound and faulty, for the loader's tests. SAMPLE is the name of the one to build. */
#include <keyway/plugin.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef SAMPLE
#define SAMPLE "good"
#endif

int sample_inits;
void no_such_function(void);

static void add_own_digit(kw_call *c) {
#ifdef SAMPLE_UNRESOLVED
    no_such_function();
#endif
    kw_return_value(c, kw_int(kw_arg_int(c, 0) + strtol(strpbrk(SAMPLE "0", "0123"), NULL, 10) / 10));
}

static int32_t count_devices(kw_scope *s) {
    if (strcmp(SAMPLE, "absent") == 0) kw_fail(s, KW_DEVICE_ERROR, "no card is in the slot");
    return 1;
}

static void *allocate(kw_scope *s, int32_t index, size_t bytes) {
    (void)s, (void)index;
    return malloc(bytes);
}

static void free_memory(int32_t index, void *memory, size_t bytes) {
    (void)index, (void)bytes;
    free(memory);
}

static void copy(kw_scope *s, kw_place to, kw_place from, size_t bytes) {
    (void)s;
    memcpy((char *)to.memory + to.offset, (char *)from.memory + from.offset, bytes);
}

static void say_goodbye(void) {
    if (getenv("SAMPLE_SPEAKS")) puts("goodbye from " SAMPLE);
}

static void define(kw_scope *s) {
    kw_define(s, "sample::add(int x) -> int", NULL);
}

static void implement(kw_scope *s, const char *overrides) {
    kw_key any = kw_find_key(s, "CompositeExplicitAutograd");
    static kw_registration *made;
    made = kw_register(
        s, &(kw_kernel_spec){.op = "sample::add", .key = any, .kernel = add_own_digit, .overrides = overrides});
    kw_register_property(s, "sample::add", SAMPLE, made);
}

/* Two backends and a layer. */
static void claim_keys(kw_scope *s) {
    kw_backend backend = {
        .name = SAMPLE, .count = count_devices, .allocate = allocate, .free = free_memory, .copy = copy};
    kw_claim_backend(s, &backend);
    backend.name = SAMPLE "_too";
    backend.key = SAMPLE "_too";
    kw_claim_backend(s, &backend);
    kw_layer layer = {.above = strcmp(SAMPLE, "adrift") == 0 ? "Nowhere" : "Autograd"};
    kw_register_fallback(s, kw_claim_layer(s, SAMPLE "_layer", &layer), kw_redispatch);
    kw_setting_int(s, SAMPLE, "lanes", 1, 8, 1);
    kw_setting_choice(s, SAMPLE, "gear", KW_NAMES("low", "high"), 0);
    atexit(say_goodbye);
}

static bool is_one_of(const char *names) {
    return strstr(names, SAMPLE) != NULL;
}

static void init(kw_scope *s) {
    sample_inits++;
    if (is_one_of("absent adrift failing good")) claim_keys(s);
    if (is_one_of("definer plus1")) define(s);
    if (is_one_of("implementer plus1 rival failing")) implement(s, NULL);
    if (is_one_of("plus2")) implement(s, "plus1");
    if (is_one_of("plus3")) implement(s, "plus2");
    if (is_one_of("failing")) kw_fail(s, KW_DEVICE_ERROR, "the licence server said no");
}

const kw_plugin kw_plugin_descriptor = {
    .struct_size = sizeof(kw_plugin),
#ifdef SAMPLE_NEWER
    .abi_major = KW_ABI_MAJOR + 1,
#else
    .abi_major = KW_ABI_MAJOR,
#endif
#ifdef SAMPLE_NEEDY
    .needs = "plus1 failing",
#endif
    .name = SAMPLE,
    .init = init,
};
