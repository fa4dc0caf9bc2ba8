/* Runs a model and prints its results.  cc run_model.c $(pkg-config --cflags --libs keyway) */
#include <keyway/formats.h>
#include <keyway/kit.h>
#include <stdio.h>

int main(int argc, char **argv) {
    kw_scope scope = kw_scope_open(), *s = &scope;
    if (KW_CHECK(s, argc == 3, "usage: run_model MODEL.pt2 INPUTS.safetensors")) {
        kw_start(s, NULL);
        kw_model *model = kw_model_load(s, argv[1], KW_NO_DEVICE);
        kw_dict outputs = kw_model_run(s, model, kw_read_tensors(s, argv[2]));
        for (int64_t i = 0; i < outputs.n; i++) {
            printf("%s = %s\n", outputs.at[i].name, kw_repr(s, outputs.at[i].tensor));
        }
    }
    bool failed = !kw_ok(s); /* Calls after a failure do nothing, so one check is enough. */
    if (failed) fprintf(stderr, "%s\n", kw_error_message(s));
    kw_scope_close(s);
    return failed;
}
