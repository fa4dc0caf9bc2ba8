/* A plugin of the next minor version, with longer structs. With CALLS_NEW_FUNCTION, it needs that version's library. */
#include <keyway/plugin.h>

KW_API void kw_of_next_minor(void);

static void give_eight(kw_call *c) {
#ifdef CALLS_NEW_FUNCTION
    kw_of_next_minor();
#endif
    kw_return_value(c, kw_int(8));
}

static void init(kw_scope *s) {
    struct {
        kw_kernel_spec known;
        const char *unknown;
    } spec = {{sizeof spec, "new::eight", kw_find_key(s, "CPU"), give_eight}, "a field of the next version"};
    kw_define(s, "new::eight() -> int", NULL);
    kw_register(s, &spec.known);
}

__attribute__((visibility("default"))) const struct longer_descriptor {
    kw_plugin known;
    const char *unknown;
} descriptor __asm__("kw_plugin_descriptor") = {
    {sizeof descriptor, KW_ABI_MAJOR, KW_ABI_MINOR + 1, "newer", NULL, init}, "a field of the next version"};
