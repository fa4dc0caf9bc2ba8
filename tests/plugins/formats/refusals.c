/* Files that must not load, and what the error must say. */
#include "builder.h"

TestSuite(refusals, .init = start_runtime, .fini = close_scope);

#define MUL_BY(value) BINARY("mul.Tensor", T("x"), value, "y")
#define VIEW(meta) WEIGHT("w", "weight_0", meta)
#define PICKLED(member) "'w':{'path_name':'" member "','use_pickle':true}"

static const struct {
    program program;
    kw_status kind;
    const char *words[2];
} refused[] = {
    {{.edits = {{"archive_format", "pt3"}}}, KW_UNSUPPORTED, {"archive_format", "pt3"}},
    {{.edits = {{"archive_version", "1"}}}, KW_UNSUPPORTED, {"archive_version", "\"1\""}},
    {{.edits = {{"byteorder", "big"}}}, KW_UNSUPPORTED, {"byteorder", "big"}},
    {{.edits = {{"archive_format"}}}, KW_INVALID, {"no archive_format", "torch.export.save"}},
    {{.edits = {{"data/weights/model.pt", "x"}}}, KW_UNSUPPORTED, {"data/weights/model.pt is pickled", "again"}},
    {{.edits = {{"data/constants/model.pt", "x"}}}, KW_UNSUPPORTED, {"data/constants/model.pt is pickled", "again"}},
    {{.edits = {{"archive_format"}, {"serialized_exported_program.json", "{}"}}}, KW_UNSUPPORTED, {"2.7", "again"}},
    {{.edits = {{"archive_format"}, {"data.pkl", "x"}}}, KW_UNSUPPORTED, {"torch.save", "TorchScript"}},
    {{.edits = {{"models/model.json"}, {"data/aotinductor/model/a.so", "x"}}},
     KW_UNSUPPORTED,
     {"AOTInductor", "graph"}},
    {{.edits = {{"models/model.json"}}}, KW_INVALID, {"has no", "models/model.json"}},
    {{.edits = {{"models/model.json", "{\"a\":"}}}, KW_INVALID, {"models/model.json", "bad JSON"}},
    {{.edits = {{"models/model.json", "{\"schema_version\":{\"major\":9}}"}}}, KW_UNSUPPORTED, {"is 9", "version 8"}},
    {{.edits = {{"data/weights/weight_0"}}}, KW_INVALID, {"\"w\"", "no data/weights/weight_0"}},

    {{.weights = PICKLED("weight_0")}, KW_UNSUPPORTED, {"\"w\"", "pickled tensor subclass"}},
    {{.weights = PICKLED("custom_obj_0")}, KW_UNSUPPORTED, {"\"w\"", "pickled object"}},
    {{.weights = ""}, KW_INVALID, {"no weight", "\"w\""}},
    {{.weights = VIEW(FLOATS(INT(7), INT(1), 0))}, KW_INVALID, {"needs 28 bytes", "has 24"}},
    {{.weights = VIEW(FLOATS(INT(2), INT(6), 0))}, KW_INVALID, {"needs 28 bytes", "has 24"}},
    {{.weights = VIEW(FLOATS(INT(2), INT(1), 5))}, KW_INVALID, {"needs 28 bytes", "has 24"}},
    {{.weights = VIEW(FLOATS(INT(2), INT(1), -1))}, KW_INVALID, {"\"w\"", "offset -1"}},
    {{.weights = VIEW(FLOATS(INT(2), INT(-1), 0))}, KW_INVALID, {"\"w\"", "[-1]"}},
    {{.weights = VIEW(FLOATS(INT(-2), INT(1), 0))}, KW_INVALID, {"\"w\"", "[-2]"}},
    {{.weights = VIEW(FLOATS(INT(5), INT(4611686018427387904), 0))}, KW_INVALID, {"\"w\"", "no storage"}},
    {{.weights = VIEW(FLOATS(INT(2), "", 0))}, KW_INVALID, {"sizes [2]", "strides []"}},
    {{.weights = VIEW(META(9, 7, INT(2), INT(1), 0))}, KW_UNSUPPORTED, {"\"w\"", "complex32"}},
    {{.weights = VIEW(META(7, 2, INT(2), INT(1), 0))}, KW_UNSUPPORTED, {"\"w\"", "sparse_csr"}},
    {{.weights = WEIGHT("w", "../../../../etc/hostname", PAIR)}, KW_INVALID, {"has no", "etc/hostname"}},

    {{.nodes = MUL_BY("{'as_hologram':1}")}, KW_UNSUPPORTED, {"node 0", "as_hologram"}},
    {{.nodes = MUL_BY("{'as_custom_obj':{}}")}, KW_UNSUPPORTED, {"aten.mul.Tensor", "as_custom_obj"}},
    {{.nodes = MUL_BY("{'as_int':1,'as_float':1}")}, KW_INVALID, {"node 0", "one key"}},
    {{.nodes = MUL_BY("{'as_int':'1'}")}, KW_INVALID, {"as_int", "not an integer"}},
    {{.nodes = MUL_BY("{'as_string':'a'}")}, KW_INVALID, {"node 0", "other"}},
    {{.nodes = MUL_BY("{'as_sym_int':" SYM("x") "}")}, KW_INVALID, {"as_sym_int", "inside another"}},
    {{.nodes = NODE("torch.ops.prim.iota.default", UNNAMED(T("x")), "")}, KW_INVALID, {"prim.iota", "may not call"}},
    {{.nodes = MUL_BY(T("y"))}, KW_INVALID, {"\"y\"", "before"}},
    {{.nodes = ATEN("relu.default", ARG("self", T("x")) ARG("leak", INT(1)), T("y"))}, KW_INVALID, {"relu", "leak"}},
    {{.outputs = OUTPUT(T("z"))}, KW_INVALID, {"\"z\"", "before"}},
    {{.outputs = MUTATION("buffer", "b", "y")}, KW_INVALID, {"buffer_mutation", "\"b\""}},
    {{.outputs = "{'gradient_to_parameter':{}}"}, KW_UNSUPPORTED, {"gradient_to_parameter", "output_specs"}},
    {{.inputs = "{'custom_obj':{}}"}, KW_UNSUPPORTED, {"custom_obj", "input_specs"}},
    {{.inputs = STATE("custom_obj", "w")}, KW_UNSUPPORTED, {"custom_obj", "input_specs"}},
};

Test(refusals, name_the_file_and_the_cause) {
    for (int64_t i = 0; i < KW_COUNT(refused); i++) {
        const char *path = write_archive(&refused[i].program);
        cr_expect_null(kw_model_load(s, path, KW_NO_DEVICE), "row %" PRId64 " loads", i);
        EXPECT_ERROR(refused[i].kind, path, refused[i].words[0], refused[i].words[1]);
    }
}

Test(refusals, list_every_missing_operator_in_subgraphs_too) {
    static const char nodes[] = NODE("torch.ops.acme.warp.fast", "", T("a")) UNARY("relu.default", T("x"), "b") HIGHER(
        "not_written", UNNAMED(GRAPH("", ATEN("unheard_of.default", "", "") NODE("os.getpid", "", ""), "")), T("y"));
    load_program(&(program){.nodes = nodes});
    cr_expect_null(strstr(kw_error_message(s), "relu"));
    EXPECT_ERROR(KW_UNSUPPORTED, "acme::warp.fast", "higher_order::not_written", "aten::unheard_of", "os.getpid");
}

Test(refusals, tell_what_a_file_is_instead) {
    static const struct {
        const char *content, *word;
    } files[] = {{"", "empty"}, {"weights", "not a zip"}, {"version https://git-lfs.github.com/spec/v1\n", "Git LFS"}};
    for (int64_t i = 0; i < KW_COUNT(files); i++) {
        kw_model_load(s, scratch_file("other.pt2", files[i].content, strlen(files[i].content)), KW_NO_DEVICE);
        EXPECT_ERROR(KW_INVALID, "other.pt2", files[i].word);
    }
    kw_model_load(s, scratch_path("absent.pt2"), KW_NO_DEVICE);
    EXPECT_ERROR(KW_IO_ERROR, "absent.pt2", "No such file");
    kw_model_load(s, scratch_path("."), KW_NO_DEVICE);
    EXPECT_ERROR(KW_INVALID, "folder");
}

Test(refusals, a_download_that_stopped_halfway) {
    size_t n;
    const char *bytes = file_bytes(write_archive(&(program){0}), &n);
    kw_model_load(s, scratch_file("half.pt2", bytes, n / 2), KW_NO_DEVICE);
    EXPECT_ERROR(KW_INVALID, "half.pt2", "cut short");
}

Test(refusals, a_view_node_cannot_reach_past_its_weight) {
    kw_model *model = load_program(&(program){
        .nodes = ATEN("as_strided.default", ARG("self", T("w")) ARG("size", INTS(7)) ARG("stride", INTS(1)), T("y"))});
    EXPECT_OK();
    kw_model_run(s, model, KW_DICT({"x", VECTOR(0, 0)}));
    EXPECT_ERROR(KW_INVALID, "as_strided");
}

/* A damaged byte may be harmless, as in a date or a weight, but must never crash. */
Test(refusals, any_damaged_byte_gives_a_result_or_an_error) {
    for (int deflated = 0; deflated < 2; deflated++) {
        size_t n;
        char *bytes = file_bytes(write_archive(&(program){.deflated = deflated}), &n);
        const char *path = scratch_path("damaged.pt2");
        size_t n_refused = 0;
        for (size_t i = 0; i < n; i++) {
            bytes[i] ^= 0x11;
            scratch_file("damaged.pt2", bytes, n);
            bytes[i] ^= 0x11;
            kw_tensor *x = VECTOR(1, 1);
            kw_scope attempt = kw_scope_open();
            kw_model_run(&attempt, kw_model_load(&attempt, path, KW_NO_DEVICE), KW_DICT({"x", x}));
            cr_expect_neq(kw_error_kind(&attempt), KW_INTERNAL, "byte %zu: %s", i, kw_error_message(&attempt));
            n_refused += !kw_ok(&attempt);
            kw_scope_close(&attempt);
        }
        cr_expect_gt(n_refused, n / 3);
    }
}
