/* Storages are mirrored, not tensors, so the CPU sees the same strides, offsets and overlaps as the device would, and
 * makes the same checks. Nothing on the device changes until the call has succeeded. */
#include "mirror.h"
#include "devices.h"
#include "graph/effects.h"

#include <keyway/keyway.h>
#include <keyway/private/library.h>
#include <keyway/random.h>
#include <keyway/shapes.h>
#include <string.h>

typedef struct span {
    size_t start, end; /* In bytes. */
} span;

typedef struct storage_pair {
    kw_storage *on_device, *on_host;
} storage_pair;

typedef struct tensor_pair {
    kw_tensor *on_device, *on_host;
} tensor_pair;

/* How much of its arguments' memory an operator reads. */
typedef enum reach { NOTHING, ITS_TENSORS, WHOLE_STORAGES } reach;

typedef struct mirror {
    kw_device device;
    reach reads;
    storage_pair *storages;
    tensor_pair *tensors;
    int64_t n_storages, n_tensors;
    int64_t bytes_copied;
} mirror;

static span span_of(const kw_tensor *t) {
    if (t->numel == 0) return (span){0, 0};
    int64_t last = t->offset;
    for (int d = 0; d < t->dim; d++) last += (t->sizes[d] - 1) * t->strides[d];
    return (span){kw_byte_offset(t), (size_t)(last + 1) * kw_dtype_size(t->dtype)};
}

static void copy_span(kw_scope *s, mirror *m, kw_storage *to, const kw_storage *from, span bytes) {
    copy_bytes(s, to, bytes.start, from, bytes.start, bytes.end - bytes.start);
    m->bytes_copied += (int64_t)(bytes.end - bytes.start);
}

static kw_tensor *same_view_on(kw_scope *s, kw_storage *storage, const kw_tensor *t) {
    return kw_tensor_on(s, storage, t->dtype, kw_sizes(t), t->strides, t->offset);
}

static kw_storage *host_storage(kw_scope *s, mirror *m, kw_storage *on_device) {
    for (int64_t i = 0; i < m->n_storages; i++) {
        if (m->storages[i].on_device == on_device) return m->storages[i].on_host;
    }
    kw_storage *on_host = kw_storage_new(s, kw_host_device(), on_device->bytes);
    m->storages[m->n_storages++] = (storage_pair){on_device, on_host};
    if (m->reads == WHOLE_STORAGES) copy_span(s, m, on_host, on_device, (span){0, on_device->bytes});
    return on_host;
}

/* A tensor that is given twice has one twin. */
static kw_tensor *to_host(kw_scope *s, kw_tensor *t, void *data) {
    mirror *m = data;
    if (!t || !kw_ok(s) || !kw_same_device(t->device, m->device)) return t;
    for (int64_t i = 0; i < m->n_tensors; i++) {
        if (m->tensors[i].on_device == t) return m->tensors[i].on_host;
    }
    kw_storage *storage = host_storage(s, m, t->storage);
    if (m->reads == ITS_TENSORS) copy_span(s, m, storage, t->storage, span_of(t));
    kw_tensor *twin = same_view_on(s, storage, t);
    m->tensors[m->n_tensors++] = (tensor_pair){t, twin};
    return twin;
}

/* The storage is made through a tensor, so that the device refuses or narrows the dtype. */
static kw_storage *device_storage(kw_scope *s, mirror *m, const kw_tensor *result) {
    for (int64_t i = 0; i < m->n_storages; i++) {
        if (m->storages[i].on_host == result->storage) return m->storages[i].on_device;
    }
    int64_t item_size = (int64_t)kw_dtype_size(result->dtype);
    int64_t length = ((int64_t)result->storage->bytes + item_size - 1) / item_size;
    kw_storage *on_device = kw_tensor_new(s, m->device, result->dtype, KW_INTS(length), NULL)->storage;
    copy_span(s, m, on_device, result->storage, (span){0, result->storage->bytes});
    m->storages[m->n_storages++] = (storage_pair){on_device, result->storage};
    return on_device;
}

static kw_tensor *to_device(kw_scope *s, kw_tensor *result, void *data) {
    mirror *m = data;
    if (!result || !kw_ok(s)) return result;
    for (int64_t i = 0; i < m->n_tensors; i++) {
        if (m->tensors[i].on_host == result) return m->tensors[i].on_device;
    }
    result = kw_resolve_neg(s, kw_resolve_conj(s, result));
    return same_view_on(s, device_storage(s, m, result), result);
}

static bool is_same_view(const kw_tensor *a, const kw_tensor *b) {
    return a->offset == b->offset && kw_same_ints(kw_sizes(a), kw_sizes(b)) &&
           kw_same_ints(kw_strides(a), kw_strides(b));
}

/* The call may have resized the twin, and grown its storage. */
static kw_tensor *write_back(kw_scope *s, kw_tensor *target, void *data) {
    mirror *m = data;
    kw_tensor *twin = to_host(s, target, m);
    if (twin == target) return target;
    kw_storage *storage = device_storage(s, m, twin);
    kw_storage_grow(s, storage, twin->storage->bytes);
    copy_span(s, m, storage, twin->storage, span_of(twin));
    if (storage != target->storage || !is_same_view(target, twin)) {
        kw_tensor_rebind(s, target, same_view_on(s, storage, twin));
    }
    return target;
}

static kw_tensor *count_tensor(kw_scope *s, kw_tensor *t, void *count) {
    (void)s;
    ++*(int64_t *)count;
    return t;
}

static int64_t count_tensors(kw_scope *s, const kw_value *values, int n) {
    int64_t count = 0;
    for (int i = 0; i < n; i++) kw_map_tensors(s, values[i], count_tensor, &count);
    return count;
}

/* Each result, and each target that was given other memory, may bring one more storage. */
static void make_room_for_storages(kw_scope *s, mirror *m, int64_t more) {
    storage_pair *larger = kw_alloc(s, m->n_storages + more, sizeof *larger);
    for (int64_t i = 0; larger && i < m->n_storages; i++) larger[i] = m->storages[i];
    m->storages = larger;
}

static void call_on_host(kw_call *c, mirror *m, kw_value *results) {
    kw_scope *s = kw_call_scope(c);
    const kw_schema *schema = kw_op_schema(c->op);
    kw_value args[KW_MAX_ARGS];
    for (int i = 0; i < c->n_args; i++) {
        bool is_device = schema->args[i].tag == KW_TAG_DEVICE && schema->args[i].list_depth == 0;
        args[i] = is_device ? kw_device_value(kw_host_device()) : kw_map_tensors(s, c->args[i], to_host, m);
    }
    if (effects_of(c->op, c->args).is_random) kw_set_default_generator(s, kw_default_generator(s, m->device));
    kw_dispatch(s, c->op, args, c->n_args, results, c->n_results);
}

/* as_strided_copy and the inverses of views look beyond their tensors, and an operator without rules might. */
static reach reach_of(const kw_op *op) {
    if (kw_op_has_tag(op, "primitive")) return ITS_TENSORS;
    if (!kw_op_rules(op)) return WHOLE_STORAGES;
    if (kw_op_has_tag(op, "factory")) return NOTHING;
    bool looks_beyond = effects_of(op, NULL).reads_layout;
    return looks_beyond ? WHOLE_STORAGES : ITS_TENSORS;
}

int64_t run_on_host(kw_call *c, kw_device device) {
    kw_scope *s = kw_call_scope(c);
    mirror m = {device, reach_of(c->op)};
    int64_t n_tensors = count_tensors(s, c->args, c->n_args);
    m.tensors = kw_alloc(s, n_tensors, sizeof *m.tensors);
    make_room_for_storages(s, &m, n_tensors);
    kw_below_layers(s);
    kw_value results[KW_MAX_ARGS];
    call_on_host(c, &m, results);
    make_room_for_storages(s, &m, n_tensors + count_tensors(s, results, c->n_results));
    for (int i = 0; i < c->n_results; i++) kw_return_value(c, kw_map_tensors(s, results[i], to_device, &m));
    FOR_EACH_BIT(i, effects_of(c->op, c->args).written) kw_map_tensors(s, c->args[i], write_back, &m);
    return m.bytes_copied;
}
