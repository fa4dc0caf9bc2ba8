#include "narrow.h"

#include "devices.h"

enum { WIDE_BYTES = 8 };

typedef struct narrowing {
    kw_object object;
    kw_dtype wide;
    kw_storage *held;
} narrowing;

static void destroy_narrowing(kw_object *object) {
    kw_object_release(((narrowing *)object)->held);
}

static kw_slot narrowing_slot(kw_scope *s) {
    static kw_slot slot = -1;
    return cached_slot(s, &slot, "narrowing");
}

static kw_dtype narrow_form(kw_dtype wide) {
    return wide == KW_INT64 ? KW_INT32 : KW_FLOAT32;
}

uint64_t narrowable_dtypes(const kw_backend *backend) {
    uint64_t dtypes = 0;
    if (backend->dtypes >> KW_INT32 & 1) dtypes |= 1U << KW_INT64;
    if (backend->dtypes >> KW_FLOAT32 & 1) dtypes |= 1U << KW_FLOAT64;
    return dtypes & ~backend->dtypes;
}

static bool narrows(kw_key backend, kw_dtype dtype) {
    return narrowable_dtypes(kw_backend_of(backend)) >> dtype & 1;
}

/* NULL unless the storage is narrowed. What it holds catches up here with a storage that has grown. */
static const narrowing *narrowing_of(kw_scope *s, const kw_storage *storage) {
    const narrowing *found = kw_storage_slot(storage, narrowing_slot(s));
    if (found) kw_storage_grow(s, found->held, storage->bytes / 2);
    return found;
}

bool is_narrowed(kw_scope *s, const kw_storage *storage) {
    return storage->device.key != kw_host_device().key && kw_storage_slot(storage, narrowing_slot(s));
}

static bool fits_int32(int64_t value) {
    return value >= INT32_MIN && value <= INT32_MAX;
}

/* Writes nothing unless every number fits. */
static void store_narrowed(kw_scope *s, const narrowing *to, size_t offset, const kw_storage *wide) {
    size_t n = wide->bytes / WIDE_BYTES;
    kw_storage *narrow = kw_storage_new(s, kw_host_device(), n * WIDE_BYTES / 2);
    for (size_t i = 0; i < n && kw_ok(s); i++) {
        if (to->wide == KW_FLOAT64) {
            ((float *)narrow->memory)[i] = (float)((const double *)wide->memory)[i];
            continue;
        }
        int64_t value = ((const int64_t *)wide->memory)[i];
        ((int32_t *)narrow->memory)[i] = (int32_t)value;
        if (fits_int32(value)) continue;
        kw_fail(s, KW_UNSUPPORTED, "%" PRId64 " does not fit in int32, to which %s narrows int64", value,
                kw_device_text(s, to->held->device));
    }
    if (kw_ok(s)) copy_bytes(s, to->held, offset / 2, narrow, 0, narrow->bytes);
}

static void load_widened(kw_scope *s, kw_storage *wide, const narrowing *from, size_t offset) {
    kw_storage *narrow = kw_storage_new(s, kw_host_device(), wide->bytes / 2);
    copy_bytes(s, narrow, 0, from->held, offset / 2, wide->bytes / 2);
    for (size_t i = 0; i < wide->bytes / WIDE_BYTES && kw_ok(s); i++) {
        if (from->wide == KW_FLOAT64) {
            ((double *)wide->memory)[i] = ((const float *)narrow->memory)[i];
        } else {
            ((int64_t *)wide->memory)[i] = ((const int32_t *)narrow->memory)[i];
        }
    }
}

static void copy_through_host(kw_scope *s, kw_storage *to, size_t to_offset, const kw_storage *from, size_t from_offset,
                              size_t bytes) {
    kw_storage *wide = kw_storage_new(s, kw_host_device(), bytes);
    if (!wide) return;
    if (is_narrowed(s, from)) {
        load_widened(s, wide, narrowing_of(s, from), from_offset);
    } else {
        copy_bytes(s, wide, 0, from, from_offset, bytes);
    }
    if (is_narrowed(s, to)) {
        store_narrowed(s, narrowing_of(s, to), to_offset, wide);
    } else {
        copy_bytes(s, to, to_offset, wide, 0, bytes);
    }
}

void copy_narrowed(kw_scope *s, kw_storage *to, size_t to_offset, const kw_storage *from, size_t from_offset,
                   size_t bytes) {
    const narrowing *target = narrowing_of(s, to);
    const narrowing *source = narrowing_of(s, from);
    size_t in_elements = bytes | (target ? to_offset : 0) | (source ? from_offset : 0);
    if (!KW_CHECK(s, in_elements % WIDE_BYTES == 0, "only whole elements of a narrowed storage can be copied")) return;
    kw_scope staging = kw_scope_within(s);
    if (target && source && target->wide == source->wide) {
        copy_bytes(&staging, target->held, to_offset / 2, source->held, from_offset / 2, bytes / 2);
    } else {
        copy_through_host(&staging, to, to_offset, from, from_offset, bytes);
    }
    kw_scope_close(&staging);
}

/* A storage that was filled as bytes, before its dtype was known, has its contents converted. */
static void narrow_storage(kw_scope *s, kw_storage *storage, kw_dtype dtype) {
    static const kw_type type = {"Narrowing", destroy_narrowing};
    narrowing *made = kw_object_new(s, &type, sizeof *made);
    if (!made) return;
    made->wide = dtype;
    made->held = kw_object_retain(kw_storage_new(s, storage->device, storage->bytes / 2));
    kw_storage *contents = storage->memory ? kw_storage_new(s, kw_host_device(), storage->bytes) : NULL;
    if (contents) {
        copy_bytes(s, contents, 0, storage, 0, storage->bytes);
        store_narrowed(s, made, 0, contents);
    }
    kw_storage_set_slot(s, storage, narrowing_slot(s), made);
}

void prepare_narrowed_storage(kw_scope *s, kw_storage *storage, kw_dtype dtype) {
    const narrowing *present = narrowing_of(s, storage);
    if (present && present->wide != dtype) {
        kw_fail(s, KW_UNSUPPORTED, "%s has narrowed this storage of %s, so it cannot be read as %s",
                kw_device_text(s, storage->device), kw_dtype_name(present->wide), kw_dtype_name(dtype));
    }
    if (present || !narrows(storage->device.key, dtype)) return;
    kw_scope making = kw_scope_within(s);
    narrow_storage(&making, storage, dtype);
    kw_scope_close(&making);
}

kw_tensor *kw_narrowed(kw_scope *s, kw_tensor *t) {
    if (!t || !is_narrowed(s, t->storage)) return t;
    kw_storage *held = narrowing_of(s, t->storage)->held;
    return kw_tensor_on(s, held, narrow_form(t->dtype), kw_sizes(t), t->strides, t->offset);
}

static bool has_narrowed_tensor(kw_call *c) {
    for (int i = 0; i < c->n_args; i++) {
        for (int64_t j = 0; j < kw_tensor_count(c->args[i]); j++) {
            const kw_tensor *t = kw_tensor_at(c->args[i], j);
            if (t && is_narrowed(kw_call_scope(c), t->storage)) return true;
        }
    }
    return false;
}

static bool has_wide_number(const kw_call *c) {
    for (int i = 0; i < c->n_args; i++) {
        for (uint32_t j = 0; c->args[i].tag == KW_TAG_LIST && j < c->args[i].n; j++) {
            if (c->args[i].list[j].tag == KW_TAG_INT && !fits_int32(c->args[i].list[j].i)) return true;
        }
    }
    return false;
}

static kw_tensor *narrowed_tensor(kw_scope *s, kw_tensor *t, void *unused) {
    (void)unused;
    return kw_narrowed(s, t);
}

static _Thread_local struct narrowed_call {
    const kw_call *call;
    const kw_value *wide_args;
} running;

static void run_primitive(kw_call *c, kw_kernel kernel) {
    kw_key backend = kw_call_key(c);
    kw_value args[KW_MAX_ARGS];
    for (int i = 0; i < c->n_args; i++) {
        kw_value arg = c->args[i];
        bool is_wide_dtype = arg.tag == KW_TAG_DTYPE && narrows(backend, (kw_dtype)arg.i);
        /* The CPU takes a number that int32 cannot hold, and then the results are checked. */
        if (is_wide_dtype && arg.i == KW_INT64 && has_wide_number(c)) return kw_decline(c);
        args[i] = is_wide_dtype ? kw_dtype_value(narrow_form((kw_dtype)arg.i))
                                : kw_map_tensors(kw_call_scope(c), arg, narrowed_tensor, NULL);
    }
    struct narrowed_call outer = running;
    if (outer.call != c) running = (struct narrowed_call){c, c->args};
    const kw_value *given = c->args;
    c->args = args;
    if (kw_ok(kw_call_scope(c))) kernel(c);
    c->args = given;
    running = outer;
}

void restore_wide_arguments(kw_call *c) {
    if (running.call == c) c->args = running.wide_args;
}

/* A fused kernel is spared wide tensors, since its operator's rules can bring them to the primitives. */
void run_narrowed_kernel(kw_call *c, kw_kernel kernel) {
    if (kw_op_has_tag(c->op, "primitive")) return run_primitive(c, kernel);
    if (kw_op_rules(c->op) && has_narrowed_tensor(c)) return kw_decline(c);
    kernel(c);
}
