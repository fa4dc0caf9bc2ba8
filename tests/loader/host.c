/* A program for the tests that need a process of their own. It adds 1 and 1. Given a plugin, it then keeps a
 * tensor of that plugin's and a thread in its code, asks for the plugin to be unloaded, and exits. */
#include <dlfcn.h>
#include <keyway/keyway.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static kw_tensor *survivor;

static void release_survivor(void) {
    kw_release(survivor);
}

static void *allocate_repeatedly(void *unused) {
    kw_scope s = kw_scope_open();
    for (int i = 0; i < 20000; i++) {
        kw_tensor_new(&s, survivor->device, KW_FLOAT32, KW_INTS(8), NULL);
        kw_scope_reset(&s);
    }
    kw_scope_close(&s);
    return unused;
}

static void outlive_unloading(kw_scope *s, const char *plugin) {
    survivor = kw_retain(kw_tensor_new(s, kw_parse_device(s, "good"), KW_FLOAT32, KW_INTS(8), NULL));
    atexit(release_survivor);
    pthread_t worker;
    pthread_create(&worker, NULL, allocate_repeatedly, NULL);
    dlclose(dlopen(plugin, RTLD_NOW));
    pthread_join(worker, NULL);
}

int main(int argc, char **argv) {
    kw_scope scope = kw_scope_open(), *s = &scope;
    kw_start(s, NULL);
    kw_tensor *one = kw_scalar(s, 1);
    kw_tensor *two = kw_add(s, one, one);
    if (kw_ok(s)) printf("sum %g\n", kw_as_float(kw_load_element(s, two->dtype, kw_data(two))));
    if (argc > 1) outlive_unloading(s, argv[1]);
    int failed = !kw_ok(s);
    if (failed) puts(kw_error_message(s));
    kw_scope_close(s);
    return failed;
}
