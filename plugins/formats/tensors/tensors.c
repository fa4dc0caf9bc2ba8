/* Chooses the format: by content to read, by name to write. */
#include "tensors.h"
#include "mapping.h"
#include "pt2/archive.h"

#include <keyway/kit.h>

/* numpy.savez calls what it is given without a keyword arr_0, arr_1 and so on. Those go to inputs in order. */
static kw_dict npz_read(kw_scope *s, const open_file *file) {
    archive *a = archive_of(s, file);
    kw_names names = a ? archive_find(s, a, "", ".npy") : (kw_names){0};
    (void)KW_CHECK(s, names.n > 0,
                   "it is a zip archive with no .npy in it, such as a torch.save file; save the tensors as "
                   "safetensors, .npy or .npz");
    kw_named_tensor *tensors = kw_alloc(s, names.n, sizeof *tensors);
    int64_t n = 0;
    for (int64_t i = 0; i < names.n && kw_ok(s); i++) {
        if (strncmp(names.at[i], "__MACOSX/", strlen("__MACOSX/")) == 0) continue;
        kw_scope turn = kw_scope_within(s);
        const kw_storage *member = archive_read(&turn, a, kw_format(&turn, "%s.npy", names.at[i]));
        const open_file *inner = member ? file_in_memory(&turn, member->memory, member->bytes) : NULL;
        kw_tensor *t =
            KW_CHECK(&turn, file_starts_with(inner, NPY_MAGIC), "it is no .npy file") ? npy_read(&turn, inner) : NULL;
        if (member) kw_error_context(&turn, "%s", names.at[i]);
        kw_scope_close_keeping(&turn, KW_TENSORS(t));
        tensors[n] =
            (kw_named_tensor){strcmp(names.at[i], kw_format(s, "arr_%" PRId64, n)) == 0 ? NULL : names.at[i], t};
        n++;
    }
    return (kw_dict){tensors, n};
}

static kw_dict read_either(kw_scope *s, const open_file *file) {
    if (file_starts_with(file, NPY_MAGIC)) {
        kw_named_tensor *only = kw_alloc(s, 1, sizeof *only);
        if (only) only->tensor = npy_read(s, file);
        return (kw_dict){only, 1};
    }
    return file_starts_with(file, "PK\3\4") ? npz_read(s, file) : safetensors_read(s, file);
}

kw_dict read_tensors(kw_scope *s, const char *path) {
    open_file *file = file_open(s, path, maps_files(s));
    kw_dict tensors = file ? read_either(s, file) : (kw_dict){0};
    if (file) file_close(file);
    kw_error_context(s, "%s", path);
    return kw_ok(s) ? tensors : (kw_dict){0};
}

static kw_dict on_host(kw_scope *s, kw_dict tensors) {
    kw_named_tensor *moved = kw_alloc(s, tensors.n, sizeof *moved);
    int64_t n = 0;
    for (int64_t i = 0; i < tensors.n && kw_ok(s); i++) {
        if (tensors.at[i].tensor)
            moved[n++] = (kw_named_tensor){tensors.at[i].name, kw_to_host(s, tensors.at[i].tensor)};
    }
    return (kw_dict){moved, n};
}

/* Safetensors under such a name would be found out only by the program that fails to read it. */
static bool names_another_format(const char *extension) {
    kw_names others = KW_NAMES(".npz", ".pt", ".pth", ".pt2", ".csv", ".json", ".txt");
    for (int64_t i = 0; i < others.n; i++) {
        if (strcasecmp(extension, others.at[i]) == 0) return true;
    }
    return false;
}

void write_tensors(kw_scope *s, const char *path, kw_dict tensors) {
    kw_scope inner = kw_scope_within(s);
    kw_dict host = on_host(&inner, tensors);
    const char *extension = strrchr(path, '.') ?: "";
    if (names_another_format(extension)) {
        kw_fail(&inner, KW_INVALID, "tensors are written as .safetensors or .npy, not as %s", extension);
    } else if (strcasecmp(extension, ".npy") != 0) {
        safetensors_write(&inner, path, host);
    } else if (KW_CHECK(&inner, host.n == 1, "a .npy file holds one tensor, not %" PRId64 "; use safetensors",
                        host.n)) {
        npy_write(&inner, path, host.at[0].tensor);
    }
    kw_error_context(&inner, "%s", path);
    kw_scope_close(&inner);
}
