/* safetensors and .npy, read and written. */
#include "builder.h"

#include <signal.h>
#include <sys/resource.h>

TestSuite(tensor_files, .init = start_runtime, .fini = close_scope);

/* The data is the int16s 1 to 6, and starts at whatever address the header leaves. */
static const char *file_of(const char *magic, size_t magic_bytes, size_t length_bytes, const char *header) {
    static const int16_t data[] = {1, 2, 3, 4, 5, 6};
    uint64_t length = strlen(header);
    char *bytes = kw_alloc(s, magic_bytes + length_bytes + length + sizeof data, 1);
    char *end = mempcpy(bytes, magic, magic_bytes);
    end = mempcpy(end, &length, length_bytes);
    end = mempcpy(end, header, length);
    end = mempcpy(end, data, sizeof data);
    return scratch_file("tensors", bytes, end - bytes);
}

static kw_dict read_npy(char version, const char *header) {
    const char magic[] = {'\x93', 'N', 'U', 'M', 'P', 'Y', version, 0};
    return kw_read_tensors(s, file_of(magic, sizeof magic, version == 1 ? 2 : 4, header));
}

static kw_dict read_safetensors(const char *dtype, const char *shape, const char *offsets) {
    const char *header =
        kw_format(s, "{\"__metadata__\":{\"a\":\"b\"},\"t\":{\"dtype\":\"%s\",\"shape\":%s,\"data_offsets\":%s}}",
                  dtype, shape, offsets);
    return kw_read_tensors(s, file_of("", 0, 8, header));
}

#define NPY(descr, fortran, shape) "{'descr': " descr ", 'fortran_order': " fortran ", 'shape': " shape ", }\n"

Test(tensor_files, npy_as_people_save_it) {
    static const struct {
        char version;
        const char *header, *text;
        double want[6];
    } files[] = {
        {1, NPY("'<i2'", "False", "(2, 3)"), "int16[2, 3]", {1, 2, 3, 4, 5, 6}},
        {2, NPY("'<i2'", "True", "(2, 3)"), "int16[2, 3]", {1, 3, 5, 2, 4, 6}},
        {3, NPY("'>i2'", "False", "(6,)"), "int16[6]", {256, 512, 768, 1024, 1280, 1536}},
        {1, NPY("'|u1'", "False", "(3L, 2L)"), "uint8[3, 2]", {1, 0, 2, 0, 3, 0}},
        {1, NPY("'<i2'", "False", "()"), "int16[]", {1}},
        {1, NPY("'<f8'", "True", "(0, 3)"), "float64[0, 3]"},
        {1, "{\"shape\":(2,),\"fortran_order\":False,\"descr\":\"=i2\"}", "int16[2]", {1, 2}},
    };
    for (int64_t i = 0; i < KW_COUNT(files); i++) {
        kw_dict read = read_npy(files[i].version, files[i].header);
        EXPECT_OK();
        kw_tensor *t = read.at[0].tensor;
        cr_expect_str_eq(kw_tensor_text(s, t), files[i].text);
        cr_expect(kw_is_contiguous(t));
        EXPECT_NO_DIFFERENCE(numbers_differ(t, (kw_floats){files[i].want, t->numel}, 0));
    }
}

Test(tensor_files, big_endian_complex_numbers_keep_their_parts_in_order) {
    kw_dict read = read_npy(1, NPY("'>c8'", "False", "(1,)"));
    EXPECT_OK();
    cr_expect_arr_eq(kw_data(read.at[0].tensor), "\0\2\0\1\0\4\0\3", 8);
}

Test(tensor_files, bad_npy_names_its_fault) {
    static const struct {
        char version;
        kw_status kind;
        const char *header, *cause;
    } files[] = {
        {4, KW_INVALID, NPY("'<i2'", "False", "(6,)"), "version 4"},
        {1, KW_INVALID, NPY("'<i2'", "False", "(7,)"), "cut short"},
        {1, KW_INVALID, NPY("'<i2'", "False", "(-1,)"), "shape"},
        {1, KW_INVALID, NPY("'<i2'", "False", "(4294967296, 4294967296)"), "no tensor can have"},
        {1, KW_INVALID, NPY("'|O'", "False", "(1,)"), "never unpickles"},
        {1, KW_INVALID, NPY("[('a', '<i2')]", "False", "(1,)"), "records"},
        {1, KW_INVALID, "{'descr': '<i2', 'shape': ()}", "no 'fortran_order'"},
        {1, KW_UNSUPPORTED, NPY("'<f16'", "False", "(1,)"), "f16"},
        {1, KW_UNSUPPORTED, NPY("'<U3'", "False", "(1,)"), "\"U3\""},
    };
    for (int64_t i = 0; i < KW_COUNT(files); i++) {
        cr_expect_eq(read_npy(files[i].version, files[i].header).n, 0);
        EXPECT_ERROR(files[i].kind, "tensors", files[i].cause);
    }
}

Test(tensor_files, safetensors_are_aligned_once_read) {
    static const char *const shapes[] = {"[2]", "[2 ]"};
    for (int64_t i = 0; i < KW_COUNT(shapes); i++) {
        kw_tensor *t = kw_dict_get(s, read_safetensors("I16", shapes[i], "[4,8]"), "t");
        EXPECT_NUMBERS(t, 3, 4);
        cr_expect_eq((uintptr_t)kw_data(t) % sizeof(int16_t), 0);
    }
}

Test(tensor_files, bad_safetensors_name_their_fault) {
    static const struct {
        kw_status kind;
        const char *dtype, *shape, *offsets, *cause;
    } files[] = {
        {KW_INVALID, "I16", "[2]", "[0,6]", "takes 4 bytes"},
        {KW_INVALID, "I16", "[2]", "[10,14]", "cut short"},
        {KW_INVALID, "I16", "[2]", "[-4,0]", "[-4, 0]"},
        {KW_INVALID, "I16", "[-2]", "[4,0]", "[-2]"},
        {KW_INVALID, "I16", "2", "[0,4]", "\"shape\" is not a"},
        {KW_INVALID, "I16", "[2", "[0,4]", "bad JSON"},
        {KW_UNSUPPORTED, "F4", "[2]", "[0,4]", "F4"},
    };
    for (int64_t i = 0; i < KW_COUNT(files); i++) {
        cr_expect_eq(read_safetensors(files[i].dtype, files[i].shape, files[i].offsets).n, 0);
        EXPECT_ERROR(files[i].kind, "tensors", files[i].cause);
    }
    kw_read_tensors(s, scratch_file("table.csv", "1,2,3\n4,5,6\n", 12));
    EXPECT_ERROR(KW_INVALID, "table.csv", "neither safetensors nor .npy");
    kw_read_tensors(s, write_archive(&(program){0}));
    EXPECT_ERROR(KW_INVALID, "zip archive");
}

Test(tensor_files, every_dtype_comes_back) {
    static const kw_dtype dtypes[] = {KW_BOOL,    KW_UINT8,    KW_INT8,    KW_INT16,   KW_INT32,     KW_INT64,
                                      KW_FLOAT16, KW_BFLOAT16, KW_FLOAT32, KW_FLOAT64, KW_COMPLEX64, KW_COMPLEX128};
    for (int64_t i = 0; i < KW_COUNT(dtypes); i++) {
        kw_tensor *t = kw_t(s, kw_to(s, TENSOR(KW_FLOAT32, KW_INTS(2, 3), 0, 1, 2, 3, 4, 5), dtypes[i]));
        kw_dtype lacking[] = {KW_COMPLEX128, KW_BFLOAT16};
        const char *paths[] = {scratch_path("t.safetensors"), scratch_path("t.NPY")};
        for (int format = 0; format < 2; format++) {
            kw_write_tensors(s, paths[format], KW_DICT({"t", t}));
            if (dtypes[i] == lacking[format]) {
                EXPECT_ERROR(KW_UNSUPPORTED, paths[format], "cannot hold", kw_dtype_name(dtypes[i]));
                continue;
            }
            kw_dict read = kw_read_tensors(s, paths[format]);
            EXPECT_OK();
            EXPECT_TENSOR(read.at[0].tensor, t, 0);
        }
    }
}

Test(tensor_files, written_bytes_follow_the_formats) {
    kw_tensor *narrow = TENSOR(KW_UINT8, KW_NO_INTS, 7);
    kw_tensor *wide = TENSOR(KW_INT16, KW_INTS(1), 9);
    size_t n;
    kw_write_tensors(s, scratch_path("t"), KW_DICT({"a", narrow}, {"none", NULL}, {"b\"", wide}));
    static const char safetensors[] = "\x70\0\0\0\0\0\0\0"
                                      "{\"b\\\"\":{\"dtype\":\"I16\",\"shape\":[1],\"data_offsets\":[0,2]},"
                                      "\"a\":{\"dtype\":\"U8\",\"shape\":[],\"data_offsets\":[2,3]}}     \x09\0\x07";
    cr_expect_arr_eq(file_bytes(scratch_path("t"), &n), safetensors, sizeof safetensors);

    kw_write_tensors(s, scratch_path("t.npy"), KW_DICT({NULL, wide}));
    const char *npy = file_bytes(scratch_path("t.npy"), &n);
    static const char start[] = "\x93NUMPY\1\0\x76\0{'descr': '<i2', 'fortran_order': False, 'shape': (1,), } ";
    cr_assert_eq(n, 130);
    cr_expect_arr_eq(npy, start, sizeof start - 1);
    cr_expect_arr_eq(npy + 126, " \n\x09\0", 4);
}

Test(tensor_files, what_a_format_cannot_hold_is_refused) {
    kw_tensor *t = VECTOR(1);
    kw_write_tensors(s, scratch_path("t.npy"), KW_DICT({"a", t}, {"b", t}));
    EXPECT_ERROR(KW_INVALID, "t.npy", "one tensor, not 2");
    kw_write_tensors(s, scratch_path("t"), KW_DICT({"a", t}, {"a", t}));
    EXPECT_ERROR(KW_INVALID, "\"a\" is already taken");
    kw_write_tensors(s, scratch_path("t"), KW_DICT({NULL, t}));
    EXPECT_ERROR(KW_INVALID, "no name");
    kw_write_tensors(s, scratch_path("t.NPZ"), KW_DICT({"a", t}));
    EXPECT_ERROR(KW_INVALID, ".safetensors or .npy, not as .NPZ");
    kw_write_tensors(s, scratch_path("no/t"), KW_DICT({"a", t}));
    EXPECT_ERROR(KW_IO_ERROR, "no/t", "No such file");
}

Test(tensor_files, a_failed_write_keeps_the_old_file_and_leaves_no_other) {
    const char *path = scratch_file("out.npy", "old", 3);
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, usual.rlim_max});
    kw_write_tensors(s, path, KW_DICT({"t", kw_zeros(s, KW_INTS(10000))}));
    setrlimit(RLIMIT_FSIZE, &usual);
    EXPECT_ERROR(KW_IO_ERROR, "out.npy", "File too large");
    cr_expect_str_eq(shell("cd %s && ls -A && cat out.npy", scratch_path(".")).output, "out.npy\nold");
}

Test(tensor_files, replacing_keeps_links_modes_and_tensors_already_read) {
    const char *folder = scratch_path(".");
    kw_write_tensors(s, scratch_path("real"), KW_DICT({"t", VECTOR(1, 2)}));
    kw_tensor *before = kw_dict_get(s, kw_read_tensors(s, scratch_path("real")), "t");
    shell("cd %s && chmod 640 real && ln -s real link", folder);
    kw_write_tensors(s, scratch_path("link"), KW_DICT({"t", VECTOR(3, 4)}));
    EXPECT_NUMBERS(kw_dict_get(s, kw_read_tensors(s, scratch_path("real")), "t"), 3, 4);
    EXPECT_NUMBERS(before, 1, 2);
    cr_expect_str_eq(shell("cd %s && readlink link && stat -c %%a real", folder).output, "real\n640\n");
}
