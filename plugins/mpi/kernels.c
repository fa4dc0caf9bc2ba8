/* The collectives on any dense device: through host memory, over MPI. */
#include "engine.h"
#include "io/trust.h"

#include <dlfcn.h>
#include <keyway/plugin.h>
#include <keyway/private/values.h>
#include <keyway/shapes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static const engine *mpi;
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
    if (found->start(s)) mpi = found;
}

/* Every operator's last argument is the group, whose name is its number. "0" is also PyTorch's name for all ranks. */
static const group *join_group(kw_call *c) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    kw_scope *s = kw_call_scope(c);
    kw_value name = c->args[c->n_args - 1];
    char *rest = "";
    int64_t number = name.tag == KW_TAG_NONE ? 0 : -1;
    if (name.tag == KW_TAG_STRING && *name.string) number = strtoll(name.string, &rest, 10);
    pthread_mutex_lock(&lock);
    if (!mpi && number == 0 && !*rest && kw_ok(s)) open_engine(s);
    const group *found = mpi && !*rest ? mpi->find(number) : NULL;
    pthread_mutex_unlock(&lock);
    if (!found) {
        kw_fail(s, KW_UNSUPPORTED,
                "there is no group %s; None or \"0\" is that of all ranks, and group::split makes others",
                kw_value_text(s, name));
    }
    return kw_ok(s) ? found : NULL;
}

/* A collective that has begun. It is kept on the storage of the result, which it does not fill until the wait. */
typedef struct flight {
    kw_object object;
    requests *pending;
    kw_tensor *answer; /* The part of the transfer's memory that becomes the result. */
    int divisor;       /* For a mean; else 0. */
    bool has_failed;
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

static void launch(kw_call *c, transfer what, kw_tensor *memory, kw_tensor *answer, int divisor) {
    static const kw_type type = {"Flight", destroy_flight};
    kw_scope *s = kw_call_scope(c);
    flight *f = kw_object_new(s, &type, sizeof *f);
    if (!f) return;
    what.memory = kw_data(memory);
    what.dtype = memory->dtype;
    what.message_bytes = message_bytes;
    f->answer = kw_retain(answer);
    f->divisor = divisor;
    f->pending = mpi->begin(s, &what);
    kw_storage_set_slot(s, kw_result(c, 0)->storage, flight_slot, f);
}

/* NULL if the call has failed. */
static const group *prepare(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_below_inplace_or_view(s);
    const group *among = kw_allocate_results(c) ? join_group(c) : NULL;
    if (!among) return NULL;
    kw_value size = arg_named(c->op, c->args, "group_size"), splits = arg_named(c->op, c->args, "input_split_sizes");
    kw_value peer = arg_named(c->op, c->args, kw_op_arg_index(c->op, "src") < 0 ? "dst" : "src");
    KW_CHECK(s, !size.tag || size.i == among->size, "group_size is %" PRId64 ", but there are %d ranks", size.i,
             among->size);
    KW_CHECK(s, !splits.tag || splits.n == (uint32_t)among->size, "there are %u parts, but %d ranks", splits.n,
             among->size);
    KW_CHECK(s, peer.i >= 0 && peer.i < among->size, "there is no rank %" PRId64 " among %d", peer.i, among->size);
    return kw_ok(s) ? among : NULL;
}

static kw_tensor *own_block(kw_scope *s, const group *among, kw_tensor *memory) {
    return kw_select(s, kw_view(s, memory, KW_INTS(among->size, memory->numel / among->size)), 0, among->rank);
}

/* MPI has no 16-bit floats and no arithmetic on bools, and some saturate narrow integers, so those are widened. */
static void reduce(kw_call *c, transfer_kind kind) {
    const group *among = prepare(c);
    if (!among) return;
    kw_scope *s = kw_call_scope(c);
    kw_tensor *input = kw_arg_tensor(c, 0);
    const char *name = kw_arg_string(c, 1);
    transfer what = {kind, .count = kw_result(c, 0)->numel, .reduction = KW_REDUCE_SUM, .among = among};
    if (strcmp(name, "product") == 0) what.reduction = KW_REDUCE_PRODUCT;
    if (strcmp(name, "max") == 0) what.reduction = KW_REDUCE_MAX;
    if (strcmp(name, "min") == 0) what.reduction = KW_REDUCE_MIN;
    kw_dtype wide =
        kw_is_inexact(input->dtype) ? kw_compute_dtype(input->dtype) : kw_promote_types(input->dtype, KW_INT32);
    kw_tensor *memory = host_copy(s, input, wide);
    launch(c, what, memory, kind == ALL_REDUCE ? memory : own_block(s, among, memory),
           strcmp(name, "avg") == 0 ? among->size : 0);
}

static void all_reduce(kw_call *c) {
    reduce(c, ALL_REDUCE);
}

static void reduce_scatter(kw_call *c) {
    reduce(c, REDUCE_SCATTER);
}

static void all_gather(kw_call *c) {
    const group *among = prepare(c);
    if (!among) return;
    kw_scope *s = kw_call_scope(c);
    kw_tensor *input = kw_arg_tensor(c, 0);
    kw_tensor *memory = kw_tensor_new(s, kw_host_device(), input->dtype, kw_sizes(kw_result(c, 0)), NULL);
    kw_copy_(s, kw_view(s, own_block(s, among, memory), kw_sizes(input)), input);
    launch(c, (transfer){ALL_GATHER, .count = input->numel, .among = among}, memory, memory, 0);
}

static void broadcast(kw_call *c) {
    const group *among = prepare(c);
    if (!among) return;
    kw_tensor *memory = host_copy(kw_call_scope(c), kw_arg_tensor(c, 0), KW_NO_DTYPE);
    launch(c, (transfer){BROADCAST, .count = memory->numel, .root = (int)kw_arg_int(c, 1), .among = among}, memory,
           memory, 0);
}

/* The memory holds what is received, and then what is sent. */
static void exchange(kw_call *c, transfer what, bool sends) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *input = kw_arg_tensor(c, 0);
    int64_t n_received = kw_result(c, 0)->numel, n_sent = sends ? input->numel : 0;
    kw_tensor *memory = kw_tensor_new(s, kw_host_device(), input->dtype, KW_INTS(n_received + n_sent), NULL);
    if (sends) kw_copy_(s, kw_view(s, kw_narrow(s, memory, 0, n_received, n_sent), kw_sizes(input)), input);
    launch(c, what, memory, kw_narrow(s, memory, 0, 0, n_received), 0);
}

static void all_to_all(kw_call *c) {
    const group *among = prepare(c);
    if (!among) return;
    const kw_tensor *input = kw_arg_tensor(c, 0);
    int64_t row_bytes = (int64_t)kw_dtype_size(input->dtype), offset = 0, n = 2 * (int64_t)among->size;
    for (int d = 1; d < input->dim; d++) row_bytes *= input->sizes[d];
    message *messages = kw_alloc(kw_call_scope(c), n, sizeof *messages);
    for (int i = 0; i < n && messages; offset += messages[i++].bytes) {
        bool is_sent = i >= among->size;
        int peer = i % among->size;
        messages[i] = (message){peer, is_sent, offset, kw_arg_ints(c, 1 + is_sent).at[peer] * row_bytes};
    }
    exchange(c, (transfer){EXCHANGE, .count = n, .among = among, .messages = messages}, true);
}

/* MPI's tag 0 is for all_to_all, and the largest that every MPI has is 32,767. */
static void pass_message(kw_call *c) {
    enum { N_TAGS = 32767 };
    const group *among = prepare(c);
    int64_t tag = kw_arg_int(c, 2);
    if (!among || !KW_CHECK(kw_call_scope(c), tag >= 0 && tag < N_TAGS, "a tag must be from 0 to %d", N_TAGS - 1))
        return;
    bool sends = kw_op_arg_index(c->op, "dst") >= 0;
    message only = {(int)kw_arg_int(c, 1), sends, 0, (int64_t)tensor_bytes(kw_arg_tensor(c, 0))};
    exchange(c, (transfer){EXCHANGE, .count = 1, .among = among, .messages = &only, .tag = (int)tag + 1}, sends);
}

/* The tensor may be any view of a collective's result, so the whole storage is filled. */
static void wait_tensor(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *t = kw_arg_tensor(c, 0);
    flight *f = kw_storage_slot(t->storage, flight_slot);
    kw_below_inplace_or_view(s);
    if (f) land(s, f);
    if (f && KW_CHECK(s, !f->has_failed, "the collective has already failed")) {
        if (f->divisor) kw_div__scalar(s, f->answer, kw_int(f->divisor));
        kw_copy_(s, kw_tensor_view(s, t, t->dtype, kw_sizes(f->answer), NULL, 0), f->answer);
        kw_storage_set_slot(s, t->storage, flight_slot, NULL);
    }
    kw_return(c, kw_alias(s, t));
}

static void rank(kw_call *c) {
    const group *among = join_group(c);
    if (among) kw_return_value(c, kw_int(among->rank));
}

static void size(kw_call *c) {
    const group *among = join_group(c);
    if (among) kw_return_value(c, kw_int(among->size));
}

static void split(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    int64_t color = kw_arg_int(c, 0);
    const group *whole =
        KW_CHECK(s, color >= 0 && color <= INT32_MAX, "%" PRId64 " is no color", color) ? join_group(c) : NULL;
    const group *part = whole ? mpi->split(s, whole, (int)color) : NULL;
    if (part) kw_return_value(c, kw_string_value(kw_format(s, "%d", part->number)));
}

static const struct {
    const char *op;
    kw_kernel kernel;
} kernels[] = {
    {"_c10d_functional::all_gather_into_tensor", all_gather},
    {"_c10d_functional::all_reduce", all_reduce},
    {"_c10d_functional::all_to_all_single", all_to_all},
    {"_c10d_functional::broadcast", broadcast},
    {"_c10d_functional::reduce_scatter_tensor", reduce_scatter},
    {"_c10d_functional::wait_tensor", wait_tensor},
    {"group::rank", rank},
    {"group::recv", pass_message},
    {"group::send", pass_message},
    {"group::size", size},
    {"group::split", split},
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
