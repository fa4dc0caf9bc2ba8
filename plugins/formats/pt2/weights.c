/* Parameters, buffers and constants. Each is a view of a member of the archive, and tied ones share a member. */
#include "dtypes.h"
#include "io/file.h"
#include "pt2.h"

#include <keyway/shapes.h>

enum { N_FOLDERS = 2 };
static const char *const folders[N_FOLDERS] = {"weights", "constants"};

struct weights {
    archive *archive;
    hash_map *loaded;
    kw_device device;
    bool needs_values;
    json_t *configs[N_FOLDERS];
    json_t *members;   /* For each member read so far, the place in `first` of the first tensor on it. */
    kw_tensor **first; /* Room for as many as the configs have entries. */
};

typedef struct view {
    kw_dtype dtype;
    kw_ints sizes, strides;
    int64_t offset;
} view;

static json_t *read_config(kw_scope *s, archive *a, const char *program, const char *folder) {
    const char *pickle = kw_format(s, "data/%s/%s.pt", folder, program);
    if (archive_has(s, a, pickle)) {
        kw_fail(s, KW_UNSUPPORTED,
                "it has an earlier layout, in which %s is pickled, and Keyway never unpickles; "
                "export it again with a current PyTorch",
                pickle);
    }
    const char *member = kw_format(s, "data/%s/%s_%s_config.json", folder, program, folder);
    return object_field(s, archive_json(s, a, member), "config");
}

static void refuse_pickles(kw_scope *s, json_t *config) {
    const char *name;
    json_t *entry;
    json_object_foreach(config, name, entry) {
        if (!json_is_true(json_object_get(entry, "use_pickle"))) continue;
        bool is_object = strstr(string_field(s, entry, "path_name"), "_obj_");
        kw_fail(
            s, KW_UNSUPPORTED, "\"%s\" is a pickled %s, and Keyway never unpickles; %s", name,
            is_object ? "object" : "tensor subclass",
            is_object
                ? "export plain tensors"
                : "before exporting, call "
                  "torch._functorch._aot_autograd.subclass_parametrization.unwrap_tensor_subclass_parameters(model)");
    }
}

weights *weights_open(kw_scope *s, kw_archive *package, const char *program, kw_device device) {
    archive *a = package->zip;
    archive_begin(s, a);
    weights *w = kw_alloc(s, 1, sizeof *w);
    if (!w) return NULL;
    *w = (weights){a, &package->weights, device, device.key != kw_find_key(s, "Meta")};
    size_t n_entries = 0;
    for (int i = 0; i < N_FOLDERS; i++) {
        w->configs[i] = read_config(s, a, program, folders[i]);
        refuse_pickles(s, w->configs[i]);
        n_entries += json_object_size(w->configs[i]);
    }
    w->members = adopt_json(s, json_object());
    w->first = kw_alloc(s, n_entries, sizeof *w->first);
    return kw_ok(s) ? w : NULL;
}

static int64_t fixed_int(kw_scope *s, json_t *size, const char *what) {
    return expect_int(s, json_object_get(size, "as_int"), what);
}

static view read_view(kw_scope *s, json_t *meta) {
    require_strided(s, meta);
    view v = {.dtype = pt2_dtype(s, int_field(s, meta, "dtype"))};
    v.sizes = ints_field(s, meta, "sizes", fixed_int);
    v.strides = ints_field(s, meta, "strides", fixed_int);
    v.offset = fixed_int(s, json_object_get(meta, "storage_offset"), "storage_offset");
    KW_CHECK(s, v.sizes.n == v.strides.n, "it has the sizes %s but the strides %s", kw_ints_text(s, v.sizes),
             kw_ints_text(s, v.strides));
    return v;
}

/* How many bytes of its storage a view reaches into. */
static size_t view_extent(kw_scope *s, view v) {
    if (contiguous_bytes(s, v.dtype, v.sizes) == 0) return 0;
    int64_t end = 0;
    bool possible = v.offset >= 0 && !__builtin_add_overflow(v.offset, 1, &end);
    for (int64_t d = 0; d < v.sizes.n && possible; d++) {
        int64_t span;
        possible = v.strides.at[d] >= 0 && !__builtin_mul_overflow(v.sizes.at[d] - 1, v.strides.at[d], &span) &&
                   !__builtin_add_overflow(end, span, &end);
    }
    KW_CHECK(s, possible, "no storage has room for the strides %s at offset %" PRId64, kw_ints_text(s, v.strides),
             v.offset);
    return contiguous_bytes(s, v.dtype, KW_INTS(end));
}

/* A storage on the device with the bytes of `member`, or with zeros for NULL. */
static kw_storage *load_storage(kw_scope *s, weights *w, const char *member, kw_dtype dtype, size_t bytes) {
    if (kw_same_device(w->device, kw_host_device())) {
        return member ? archive_read_later(s, w->archive, member) : file_of_zeros(s, bytes);
    }
    kw_storage *storage = storage_for(s, w->device, dtype, bytes);
    if (!w->needs_values) return storage;
    kw_scope staging = kw_scope_within(s);
    kw_storage *host = member ? archive_read(&staging, w->archive, member) : file_of_zeros(&staging, bytes);
    kw_storage_copy(&staging, storage, 0, host, 0, bytes);
    kw_scope_close(&staging);
    return storage;
}

/* PyTorch stores a weight again for each program that has it. */
static kw_storage *shared_storage(kw_scope *s, weights *w, const char *name, const char *member, kw_dtype dtype,
                                  size_t bytes) {
    uint32_t checksum = archive_checksum(s, w->archive, member);
    const char *key = kw_format(s, "%s %zu %d %" PRIu32 " %s", kw_device_text(s, w->device), bytes, (int)dtype,
                                checksum, checksum ? name : member);
    kw_storage **known = map_add(s, w->loaded, key, strlen(key), sizeof(kw_storage *));
    if (known && !*known) *known = kw_object_retain(load_storage(s, w, member, dtype, bytes));
    return known ? *known : NULL;
}

static kw_tensor *view_of(kw_scope *s, kw_storage *storage, view v) {
    return kw_tensor_on(s, storage, v.dtype, v.sizes, v.strides.at, v.offset);
}

static bool is_view(const kw_tensor *t, view v) {
    return t->dtype == v.dtype && t->offset == v.offset && kw_same_ints(kw_sizes(t), v.sizes) &&
           kw_same_ints(kw_strides(t), v.strides);
}

static kw_tensor *read_entry(kw_scope *s, weights *w, const char *folder, const char *name, json_t *entry) {
    const char *member = kw_format(s, "data/%s/%s", folder, string_field(s, entry, "path_name"));
    view v = read_view(s, object_field(s, entry, "tensor_meta"));
    size_t extent = view_extent(s, v);
    size_t bytes = archive_size(s, w->archive, member);
    /* PyTorch saves a tensor that has no data as an empty member, and reads it as zeros. */
    if (bytes == 0) return view_of(s, load_storage(s, w, NULL, v.dtype, extent), v);
    if (!KW_CHECK(s, extent <= bytes, "it needs %zu bytes of %s, which has %zu", extent, member, bytes)) return NULL;

    json_t *place = json_object_get(w->members, member);
    if (place) {
        kw_tensor *tied = w->first[json_integer_value(place)];
        return is_view(tied, v) ? tied : view_of(s, tied->storage, v);
    }
    size_t n_read = json_object_size(w->members);
    set_member(s, w->members, member, json_integer((json_int_t)n_read));
    w->first[n_read] = view_of(s, shared_storage(s, w, name, member, v.dtype, bytes), v);
    return w->first[n_read];
}

kw_tensor *weights_get(kw_scope *s, weights *w, const char *name) {
    for (int i = 0; i < N_FOLDERS && kw_ok(s); i++) {
        json_t *entry = json_object_get(w->configs[i], name);
        if (!entry) continue;
        kw_tensor *t = read_entry(s, w, folders[i], name, entry);
        kw_error_context(s, "weight \"%s\"", name);
        return kw_ok(s) ? t : NULL;
    }
    kw_fail(s, KW_INVALID, "the archive has no weight or constant called \"%s\"", name);
    return NULL;
}

kw_tensor *weight_on(kw_scope *s, kw_storage *storage, json_t *entry) {
    view v = read_view(s, object_field(s, entry, "tensor_meta"));
    return view_of(s, storage && storage->bytes == 0 ? file_of_zeros(s, view_extent(s, v)) : storage, v);
}
