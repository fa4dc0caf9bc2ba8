/* Loading a model for a device whose memory the host cannot read. */
#include "builder.h"

static int32_t count(kw_scope *scope) {
    (void)scope;
    return 2;
}

/* A handle is this far past its address, so that reading through one crashes. */
static const ptrdiff_t far = (ptrdiff_t)1 << 54;

static void *allocate(kw_scope *scope, int32_t index, size_t bytes) {
    (void)scope, (void)index;
    char *memory = malloc(bytes);
    return memory + far;
}

static void release(int32_t index, void *memory, size_t bytes) {
    (void)index, (void)bytes;
    free((char *)memory - far);
}

static char *address(kw_place place) {
    return (char *)place.memory - (place.index < 0 ? 0 : far) + place.offset;
}

static void copy(kw_scope *scope, kw_place to, kw_place from, size_t bytes) {
    (void)scope;
    memcpy(address(to), address(from), bytes);
}

static void init(kw_scope *scope) {
    static const kw_backend acme = {sizeof acme,          "acme",          .count = count,
                                    .allocate = allocate, .free = release, .copy = copy};
    kw_serve_dense(scope, kw_claim_backend(scope, &acme));
}

static void start(void) {
    start_with_plugin(init);
}

TestSuite(devices, .init = start, .fini = close_scope);

Test(devices, get_the_weights_the_inputs_and_the_sessions_buffers) {
    const char *path = write_archive(&(program){.inputs = STATE("buffer", "w") INPUT(T("x")),
                                                .weights = WEIGHT("w", "weight_0", FLOATS(INT(2), INT(1), 3)),
                                                .nodes = "",
                                                .outputs = MUTATION("buffer", "w", "x") OUTPUT(T("w"))});
    kw_model *model = kw_model_load(s, path, kw_parse_device(s, "acme:1"));
    kw_tensor *stored = output(kw_model_run(s, model, KW_DICT({"x", VECTOR(8, 9)})), 0);
    EXPECT_OK();
    cr_expect_str_eq(kw_device_text(s, stored->device), "acme:1");
    EXPECT_NUMBERS(kw_to_host(s, stored), 8, 9);
    EXPECT_NUMBERS(kw_to_host(s, kw_dict_get(s, model->buffers, "w")), 4, 5);
}

Test(devices, an_absent_one_is_not_blamed_on_the_file) {
    kw_model_load(s, write_archive(&(program){0}), kw_parse_device(s, "acme:2"));
    cr_expect_null(strstr(kw_error_message(s), ".pt2"));
    EXPECT_ERROR(KW_INVALID, "acme");
}
