/* The collectives on any dense device: through host memory, over MPI. */
#include "engine.h"
#include "io/trust.h"

#include <dlfcn.h>
#include <keyway/plugin.h>
#include <keyway/shapes.h>
#include <pthread.h>
#include <string.h>

static const engine *mpi;
static int own_rank, world_size;
static int64_t timeout_seconds, message_bytes;
static kw_slot flight_slot;

static void open_engine(kw_scope *s) {
    Dl_info self;
    if (!KW_CHECK(s, dladdr(&mpi, &self), "cannot tell where the mpi plugin is")) return;
    int directory_length = (int)(strrchr(self.dli_fname, '/') - self.dli_fname);
    const char *path = kw_format(s, "%.*s/mpi/engine.so", directory_length, self.dli_fname);
    struct stat own_file = {0};
    stat(self.dli_fname, &own_file);
    if (!check_trusted_file(s, path, &own_file)) return;
    /* Global, as an MPI library's own plugins may look for its symbols. */
    void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    const engine *found = library ? dlsym(library, "kw_mpi_engine") : NULL;
    if (!found) return kw_fail(s, KW_UNSUPPORTED, "cannot open MPI: %s", dlerror());
    found->start(s, &own_rank, &world_size);
    if (kw_ok(s)) mpi = found;
}

/* Every operator's last argument is the group. "0" is PyTorch's name for that of all ranks. */
static bool join_group(kw_call *c) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    kw_scope *s = kw_call_scope(c);
    kw_value group = c->args[c->n_args - 1];
    if (group.tag != KW_TAG_NONE && (group.tag != KW_TAG_STRING || strcmp(group.string, "0") != 0)) {
        kw_fail(s, KW_UNSUPPORTED, "there is no group %s; None or \"0\" is that of all ranks", kw_value_text(s, group));
    }
    pthread_mutex_lock(&lock);
    if (!mpi && kw_ok(s)) open_engine(s);
    pthread_mutex_unlock(&lock);
    return kw_ok(s);
}

/* A collective that has begun. It is kept on the storage of the result, which it does not fill until the wait. */
typedef struct flight {
    kw_object object;
    requests *pending;
    kw_tensor *answer; /* The part of the transfer's memory that becomes the result. */
    bool is_mean, has_failed;
} flight;

static void land(kw_scope *s, flight *f) {
    requests *pending = __atomic_exchange_n(&f->pending, NULL, __ATOMIC_ACQ_REL);
    if (!pending) return;
    mpi->finish(s, pending, timeout_seconds);
    f->has_failed = !kw_ok(s);
}

/* A result that nobody waited for must still finish before its memory goes. That of a failed one never does. */
static void destroy_flight(kw_object *object) {
    flight *f = (flight *)object;
    kw_scope s = kw_scope_open();
    land(&s, f);
    kw_scope_close(&s);
    if (!f->has_failed) kw_release(f->answer);
}

static kw_tensor *host_copy(kw_scope *s, kw_tensor *t, kw_dtype dtype) {
    return kw__to_copy_ex(s, t, dtype, KW_NO_LAYOUT, kw_host_device(), kw_none(), false, KW_CONTIGUOUS_FORMAT);
}

static void launch(kw_call *c, transfer what, kw_tensor *memory, kw_tensor *answer, bool is_mean) {
    static const kw_type type = {"Flight", destroy_flight};
    kw_scope *s = kw_call_scope(c);
    flight *f = kw_object_new(s, &type, sizeof *f);
    if (!f) return;
    what.memory = kw_data(memory);
    what.dtype = memory->dtype;
    what.message_bytes = message_bytes;
    f->answer = kw_retain(answer);
    f->is_mean = is_mean;
    f->pending = mpi->begin(s, &what);
    kw_storage_set_slot(s, kw_result(c, 0)->storage, flight_slot, f);
}

static bool prepare(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_below_inplace_or_view(s);
    int32_t size_at = kw_op_arg_index(c->op, "group_size");
    return kw_allocate_results(c) && join_group(c) &&
           KW_CHECK(s, size_at < 0 || kw_arg_int(c, size_at) == world_size,
                    "group_size is %" PRId64 ", but there are %d ranks", kw_arg_int(c, size_at), world_size);
}

static kw_tensor *own_block(kw_scope *s, kw_tensor *memory) {
    return kw_select(s, kw_view(s, memory, KW_INTS(world_size, memory->numel / world_size)), 0, own_rank);
}

/* MPI has no 16-bit floats and no arithmetic on bools, and some saturate narrow integers, so those are widened. */
static void reduce(kw_call *c, transfer_kind kind) {
    if (!prepare(c)) return;
    kw_scope *s = kw_call_scope(c);
    kw_tensor *input = kw_arg_tensor(c, 0);
    const char *name = kw_arg_string(c, 1);
    transfer what = {kind, .count = kw_result(c, 0)->numel, .reduction = KW_REDUCE_SUM};
    if (strcmp(name, "product") == 0) what.reduction = KW_REDUCE_PRODUCT;
    if (strcmp(name, "max") == 0) what.reduction = KW_REDUCE_MAX;
    if (strcmp(name, "min") == 0) what.reduction = KW_REDUCE_MIN;
    kw_dtype wide =
        kw_is_inexact(input->dtype) ? kw_compute_dtype(input->dtype) : kw_promote_types(input->dtype, KW_INT32);
    kw_tensor *memory = host_copy(s, input, wide);
    launch(c, what, memory, kind == ALL_REDUCE ? memory : own_block(s, memory), strcmp(name, "avg") == 0);
}

static void all_reduce(kw_call *c) {
    reduce(c, ALL_REDUCE);
}

static void reduce_scatter(kw_call *c) {
    reduce(c, REDUCE_SCATTER);
}

static void all_gather(kw_call *c) {
    if (!prepare(c)) return;
    kw_scope *s = kw_call_scope(c);
    kw_tensor *input = kw_arg_tensor(c, 0);
    kw_tensor *memory = kw_tensor_new(s, kw_host_device(), input->dtype, kw_sizes(kw_result(c, 0)), NULL);
    kw_copy_(s, kw_view(s, own_block(s, memory), kw_sizes(input)), input);
    launch(c, (transfer){ALL_GATHER, .count = input->numel}, memory, memory, false);
}

static void broadcast(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    int64_t root = kw_arg_int(c, 1);
    if (!prepare(c) ||
        !KW_CHECK(s, root >= 0 && root < world_size, "there is no rank %" PRId64 " among %d", root, world_size))
        return;
    kw_tensor *memory = host_copy(s, kw_arg_tensor(c, 0), KW_NO_DTYPE);
    launch(c, (transfer){BROADCAST, .count = memory->numel, .root = (int)root}, memory, memory, false);
}

/* The tensor may be any view of a collective's result, so the whole storage is filled. */
static void wait_tensor(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *t = kw_arg_tensor(c, 0);
    flight *f = kw_storage_slot(t->storage, flight_slot);
    kw_below_inplace_or_view(s);
    if (f) land(s, f);
    if (f && KW_CHECK(s, !f->has_failed, "the collective has already failed")) {
        if (f->is_mean) kw_div__scalar(s, f->answer, kw_int(world_size));
        kw_copy_(s, kw_tensor_view(s, t, t->dtype, kw_sizes(f->answer), NULL, 0), f->answer);
        kw_storage_set_slot(s, t->storage, flight_slot, NULL);
    }
    kw_return(c, kw_alias(s, t));
}

static void rank(kw_call *c) {
    if (join_group(c)) kw_return_value(c, kw_int(own_rank));
}

static void size(kw_call *c) {
    if (join_group(c)) kw_return_value(c, kw_int(world_size));
}

static const struct {
    const char *op;
    kw_kernel kernel;
} kernels[] = {
    {"_c10d_functional::all_gather_into_tensor", all_gather},
    {"_c10d_functional::all_reduce", all_reduce},
    {"_c10d_functional::broadcast", broadcast},
    {"_c10d_functional::reduce_scatter_tensor", reduce_scatter},
    {"_c10d_functional::wait_tensor", wait_tensor},
    {"group::rank", rank},
    {"group::size", size},
};

/* A kernel for one backend's key outranks these. */
static void init(kw_scope *s) {
    timeout_seconds = kw_setting_int(s, "mpi", "timeout", 1, INT32_MAX, 600);
    message_bytes = kw_setting_int(s, "mpi", "message_bytes", 16, INT32_MAX, 1 << 30);
    flight_slot = kw_find_slot(s, "mpi");
    for (int64_t i = 0; i < KW_COUNT(kernels); i++)
        kw_register_kernel(s, kernels[i].op, kw_find_key(s, "Dense"), kernels[i].kernel);
}

KW_PLUGIN(.name = "mpi", .needs = "collectives", .init = init);
