/* Running oneDNN's plans on Keyway's memory and threads, and keeping packed weights. */
#include "mkldnn.h"

#include <keyway/cpu.h>
#include <keyway/private/cpu_state.h>
#include <omp.h>
#include <pthread.h>

enum { MAX_OPERANDS = 6, MOST_THREADS = 4096 };

static void restore_threads(void *count) {
    omp_set_num_threads((int)(intptr_t)count);
}

static void do_nothing(void *context, int64_t begin, int64_t end) {
    (void)context, (void)begin, (void)end;
}

/* The CPU backend learns that the machine is busy only from teams of its own. */
void share_threads(kw_scope *s) {
    intptr_t before = omp_get_max_threads();
    kw_parallel_for(s, MOST_THREADS, 1, do_nothing, NULL);
    omp_set_num_threads(kw_cpu_state_table(s) ? kw_cpu_state_table(s)->team_size(INT64_MAX, 1) : 1);
    kw_defer(s, restore_threads, (void *)before); /* NOLINT(performance-no-int-to-ptr) */
}

/* Memory in some format, which does not change once it is filled. */
typedef struct buffer {
    kw_object object;
    dnnl_memory_t memory;
    void *data;
    kw_storage *storage;   /* NULL if the memory is a tensor's. */
    struct buffer *origin; /* What it is a copy of, or NULL. */
} buffer;

static void destroy_buffer(kw_object *object) {
    buffer *b = (buffer *)object;
    if (b->memory) dnnl.memory_destroy(b->memory);
    kw_object_release(b->storage);
    kw_object_release(b->origin);
}

static const kw_type buffer_type = {"MkldnnBuffer", destroy_buffer};

/* These give NULL once the scope has failed. */
static buffer *buffer_at(kw_scope *s, onednn_format format, void *data) {
    buffer *b = kw_object_new(s, &buffer_type, sizeof *b);
    if (!b) return NULL;
    b->data = data;
    return onednn_check(s, dnnl.memory_create(&b->memory, format, onednn_engine, data), "take memory") ? b : NULL;
}

static buffer *new_buffer(kw_scope *s, onednn_format format) {
    kw_storage *storage = kw_storage_new(s, kw_host_device(), dnnl.memory_desc_get_size(format));
    buffer *b = storage ? buffer_at(s, format, storage->memory) : NULL;
    if (b) b->storage = kw_object_retain(storage);
    return b;
}

static onednn_format format_of(const buffer *b) {
    onednn_format format = NULL;
    dnnl.memory_get_memory_desc(b->memory, &format);
    return format;
}

static bool has_format(const buffer *b, onednn_format format) {
    return dnnl.memory_desc_equal(format_of(b), format);
}

/* oneDNN caches the code behind a primitive, so making one for each call is cheap, and threads share none. */
static void execute(kw_scope *s, onednn_plan plan, const dnnl_exec_arg_t *args, int n) {
    dnnl_primitive_t primitive = NULL;
    dnnl_stream_t stream = NULL;
    if (!kw_ok(s) || !onednn_check(s, dnnl.primitive_create(&primitive, plan), "make a kernel")) return;
    if (onednn_check(s, dnnl.stream_create(&stream, onednn_engine, dnnl_stream_default_flags), "open a stream")) {
        onednn_check(s, dnnl.primitive_execute(primitive, stream, n, args), "run a kernel");
        onednn_check(s, dnnl.stream_wait(stream), "finish a kernel");
        dnnl.stream_destroy(stream);
    }
    dnnl.primitive_destroy(primitive);
}

static void reorder(kw_scope *s, const buffer *from, const buffer *to) {
    const dnnl_exec_arg_t args[] = {{DNNL_ARG_FROM, from->memory}, {DNNL_ARG_TO, to->memory}};
    execute(s, onednn_plan_reorder(s, format_of(from), format_of(to)), args, KW_COUNT(args));
}

static buffer *converted(kw_scope *s, buffer *given, onednn_format wanted) {
    buffer *copy = new_buffer(s, wanted);
    if (!copy) return NULL;
    copy->origin = kw_object_retain(given);
    reorder(s, given, copy);
    return kw_ok(s) ? copy : NULL;
}

/* On a storage: its last packed copy, or an empty buffer before the first. Threads may share weights, hence the lock.
 */
static kw_slot packing_slot;
static pthread_mutex_t packing_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock_packing(void) {
    pthread_mutex_lock(&packing_lock);
}

static void unlock_packing(void) {
    pthread_mutex_unlock(&packing_lock);
}

static void guard_fork(void) {
    pthread_atfork(lock_packing, unlock_packing, unlock_packing);
}

void find_packing_slot(kw_scope *s) {
    static pthread_once_t once = PTHREAD_ONCE_INIT; /* An init that has failed may run again. */
    packing_slot = kw_find_slot(s, "mkldnn");
    pthread_once(&once, guard_fork);
}

static void set_packing(kw_scope *s, kw_storage *storage, buffer *packing) {
    lock_packing();
    kw_storage_set_slot(s, storage, packing_slot, packing);
    unlock_packing();
}

void reset_packing(kw_scope *s, kw_storage *storage) {
    set_packing(s, storage, kw_object_new(s, &buffer_type, sizeof(buffer)));
}

/* The caller releases it. */
static buffer *take_packing(const kw_storage *storage) {
    lock_packing();
    buffer *packing = kw_object_retain(kw_storage_slot(storage, packing_slot));
    unlock_packing();
    return packing;
}

bool keeps_packing(const kw_storage *storage) {
    buffer *packing = take_packing(storage);
    kw_object_release(packing);
    return packing != NULL;
}

static buffer *packed(kw_scope *s, kw_storage *storage, buffer *given, onednn_format wanted) {
    buffer *kept = take_packing(storage);
    if (!kept) return converted(s, given, wanted);
    kw_defer(s, kw_object_release, kept);
    if (!kw_ok(s)) return NULL;
    bool is_same_view = kept->origin && kept->origin->data == given->data && has_format(kept->origin, format_of(given));
    if (is_same_view && has_format(kept, wanted)) return kept;
    buffer *fresh = converted(s, given, wanted);
    if (fresh) set_packing(s, storage, fresh);
    return fresh;
}

/* What the plan reads or writes in place of `given`. Vectors have only one format. */
static buffer *stand_in(kw_scope *s, onednn_plan plan, operand o, buffer *given) {
    if (o.tensor->dim == 1) return given;
    onednn_format wanted = dnnl.primitive_desc_query_md(plan, dnnl_query_exec_arg_md, o.role);
    if (has_format(given, wanted)) return given;
    if (o.role == DNNL_ARG_DST) return new_buffer(s, wanted);
    return o.role == DNNL_ARG_WEIGHTS ? packed(s, o.tensor->storage, given, wanted) : converted(s, given, wanted);
}

bool run_plan(kw_scope *s, onednn_plan plan, const operand *operands, int n) {
    if (!plan) return !kw_ok(s);
    dnnl_exec_arg_t args[MAX_OPERANDS] = {0};
    int n_args = 0;
    const buffer *result = NULL, *written = NULL;
    for (const operand *o = operands; o < operands + n; o++) {
        if (!o->tensor) continue;
        buffer *given = buffer_at(s, onednn_format_of(s, o->tensor), kw_data(o->tensor));
        const buffer *used = given ? stand_in(s, plan, *o, given) : NULL;
        if (!used) return true;
        args[n_args++] = (dnnl_exec_arg_t){o->role, used->memory};
        if (o->role != DNNL_ARG_DST) continue;
        result = given;
        written = used;
    }
    execute(s, plan, args, n_args);
    if (written != result) reorder(s, written, result);
    return true;
}
