/* What makes a zip archive a .pt2 file, and the programs and extra files in it. */
#include "listing.h"
#include "mapping.h"
#include "pt2.h"

#include <ctype.h>

static const char *first_member(kw_scope *s, const archive *a, const char *start, const char *end) {
    kw_names found = archive_find(s, a, start, end);
    return found.n > 0 ? found.at[0] : NULL;
}

/* The folder, with its slash, of the first member with this name; or NULL. */
static const char *folder_of(kw_scope *s, const archive *a, const char *name) {
    if (archive_has(s, a, name)) return "";
    const char *folder = first_member(s, a, "", kw_format(s, "/%s", name));
    return folder ? kw_format(s, "%s/", folder) : NULL;
}

/* Zipping an archive again can add members, or add or remove a folder, so this goes by the one sure member. */
static void find_folder(kw_scope *s, archive *a) {
    const char *folder = folder_of(s, a, "archive_format");
    if (folder) {
        archive_enter(a, folder);
    } else if (folder_of(s, a, "serialized_exported_program.json")) {
        kw_fail(s, KW_UNSUPPORTED,
                "PyTorch 2.7 or earlier exported it, with pickled weights, and Keyway never "
                "unpickles; export it again with a current PyTorch");
    } else if (folder_of(s, a, "data.pkl")) {
        kw_fail(s, KW_UNSUPPORTED,
                "it is a torch.save or TorchScript file, not an export; write one with "
                "torch.export.save");
    } else {
        const char *wrapped = first_member(s, a, "", ".pt2");
        KW_CHECK(s, !wrapped, "it is a zip archive around %s.pt2; unzip it first", wrapped);
        kw_fail(s, KW_INVALID, "the zip archive has no archive_format, so torch.export.save did not write it");
    }
}

static void expect_word(kw_scope *s, archive *a, const char *member, const char *word) {
    enum { LONGEST_SHOWN = 40 };
    kw_storage *text = archive_read(s, a, member);
    if (!text) return;
    const char *found = text->bytes ? text->memory : "";
    int length = text->bytes < LONGEST_SHOWN ? (int)text->bytes : LONGEST_SHOWN;
    while (length > 0 && isspace((unsigned char)found[length - 1])) length--;
    if (strcmp(kw_format(s, "%.*s", length, found), word) != 0) {
        kw_fail(s, KW_UNSUPPORTED, "its %s is \"%.*s\", and Keyway reads only \"%s\"", member, length, found, word);
    }
}

archive *package_of(kw_scope *s, const open_file *file) {
    archive *a = archive_of(s, file);
    if (a) find_folder(s, a);
    if (!kw_ok(s)) return NULL;
    expect_word(s, a, "archive_format", "pt2");
    expect_word(s, a, "archive_version", "0");
    expect_word(s, a, "byteorder", "little");
    return kw_ok(s) ? a : NULL;
}

kw_names list_programs(kw_scope *s, const archive *a) {
    kw_names programs = archive_find(s, a, "models/", ".json");
    if (programs.n == 0 && first_member(s, a, "data/aotinductor/", "")) {
        kw_fail(s, KW_UNSUPPORTED,
                "it holds only libraries that AOTInductor compiled, and no graph to run; save the "
                "program with torch.export.save");
    }
    return KW_CHECK(s, programs.n > 0, "the archive has no models/model.json") ? programs : (kw_names){0};
}

const char *choose_program(kw_scope *s, const archive *a, const char *wanted) {
    if (archive_has(s, a, kw_format(s, "models/%s.json", wanted ?: "model"))) return wanted ?: "model";
    kw_names programs = list_programs(s, a);
    (void)KW_CHECK(s, !wanted, "it has no program called \"%s\", but these:%s", wanted, listing(s, programs));
    (void)KW_CHECK(s, programs.n == 1, "it holds several programs, and none is called \"model\"; choose one:%s",
                   listing(s, programs));
    return kw_ok(s) ? programs.at[0] : "";
}

static void release_weight(void *storage) {
    kw_object_release(*(kw_storage **)storage);
}

void forget_weights(void *opened) {
    map_clear(&((kw_archive *)opened)->weights, release_weight);
}

static kw_archive *opened(kw_scope *s, const open_file *file, const char *name) {
    kw_archive *made = kw_alloc(s, 1, sizeof *made);
    if (made) *made = (kw_archive){package_of(s, file), kw_format(s, "%s", name)};
    if (made) kw_defer(s, forget_weights, made);
    return kw_ok(s) ? made : NULL;
}

kw_archive *open_package(kw_scope *s, const char *path) {
    if (!KW_CHECK(s, path, "there is no path to open")) return NULL;
    kw_archive *made = opened(s, file_open(s, path, maps_files(s)), path);
    kw_error_context(s, "%s", path);
    return made;
}

kw_archive *package_in_memory(kw_scope *s, const void *bytes, size_t size) {
    return opened(s, file_in_memory(s, bytes, size), "the model in memory");
}

kw_names package_programs(kw_scope *s, const kw_archive *package) {
    if (!KW_CHECK(s, package, "there is no archive")) return (kw_names){0};
    kw_names programs = list_programs(s, package->zip);
    kw_error_context(s, "%s", package->name);
    return programs;
}

const char *package_extra(kw_scope *s, kw_archive *package, const char *name, size_t *size) {
    if (!KW_CHECK(s, package && name, "an extra file needs an archive and a name")) return NULL;
    const char *member = kw_format(s, "extra/%s", name);
    const kw_storage *read = archive_has(s, package->zip, member) ? archive_read(s, package->zip, member) : NULL;
    kw_error_context(s, "%s", package->name);
    char *text = read ? kw_alloc(s, read->bytes + 1, 1) : NULL;
    if (size) *size = text ? read->bytes : 0;
    return text && read->bytes > 0 ? memcpy(text, read->memory, read->bytes) : text;
}
