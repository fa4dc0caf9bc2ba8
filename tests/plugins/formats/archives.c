/* A model that has been unzipped and zipped again, or damaged on its way. */
#include "builder.h"

TestSuite(archives, .init = start_runtime, .fini = close_scope);

static void expect_the_plain_result(const char *path) {
    kw_dict outputs = kw_model_run(s, kw_model_load(s, path, KW_NO_DEVICE), KW_DICT({"x", VECTOR(3, 4)}));
    EXPECT_NUMBERS(output(outputs, 0), 3, 8);
}

/* Each member's `name` and `data` pass through a statement of Python, which may also write to `new`. */
static const char *zipped_again(const char *method, const char *statement) {
    const char *path = scratch_path("again.pt2");
    shell_result result =
        shell("python3 -W ignore -c 'import sys, zipfile\n"
              "old, new = zipfile.ZipFile(sys.argv[1]), zipfile.ZipFile(sys.argv[2], \"w\", zipfile.%s)\n"
              "for name, data in [(name, old.read(name)) for name in old.namelist()]:\n"
              "    %s\n"
              "    with new.open(name, \"w\", force_zip64=True) as member: member.write(data)\n"
              "new.close()' %s %s",
              method, statement, write_archive(&(program){0}), path);
    cr_assert_eq(result.status, 0, "%s", result.output);
    return path;
}

Test(archives, as_archivers_and_editors_write_them) {
    static const char *const statements[] = {
        "name = name.replace(\"/\", chr(92))",
        "name = \"My Models/caf\\xe9/\" + name",
        "new.writestr(\"__MACOSX/\" + \"/._\".join(name.rsplit(\"/\", 1)), \"resources\")",
        "if name.endswith(\".json\"): data = b\"\\xef\\xbb\\xbf\" + data.replace(b\",\", b\",\\r\\n\")",
        "if name.count(\"/\") == 1: data += b\"\\r\\n\"",
    };
    for (int i = 0; i < KW_COUNT(statements); i++)
        expect_the_plain_result(zipped_again(i % 2 ? "ZIP_STORED" : "ZIP_DEFLATED", statements[i]));
}

Test(archives, that_cannot_be_read_say_why) {
    kw_model_load(s, zipped_again("ZIP_STORED", "if name.endswith(\"model.json\"): new.writestr(name, \"{}\")"),
                  KW_NO_DEVICE);
    EXPECT_ERROR(KW_INVALID, "model/models/model.json twice");
    kw_model_load(s, zipped_again("ZIP_STORED", "name = str(len(new.namelist())) + \".pt2\""), KW_NO_DEVICE);
    EXPECT_ERROR(KW_INVALID, "around 0.pt2", "unzip it");
}

Test(archives, a_changed_byte_of_the_graph_is_found_by_its_checksum) {
    size_t n;
    char *bytes = file_bytes(write_archive(&(program){0}), &n);
    mempcpy(memmem(bytes, n, "mul.Tensor", strlen("mul.Tensor")), "add", strlen("add"));
    kw_model_load(s, scratch_file("changed.pt2", bytes, n), KW_NO_DEVICE);
    EXPECT_ERROR(KW_INVALID, "models/model.json", "damaged", "checksum");
}

Test(archives, checksums_may_be_left_out) {
    enum { CHECKSUM_AT = 16 };
    size_t n;
    char *bytes = file_bytes(write_archive(&(program){0}), &n);
    for (char *at = bytes; (at = memmem(at, bytes + n - at, "PK\1\2", 4)); at++)
        memset(at + CHECKSUM_AT, 0, sizeof(uint32_t));
    expect_the_plain_result(scratch_file("unchecked.pt2", bytes, n));
}
