/* The calls to MPI. */
#include "engine.h"

#include <mpi.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

/* MPI_THREAD_SERIALIZED: any thread may call, one at a time. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static MPI_Comm
    communicators[MAX_GROUPS]; /* The first is a duplicate, so that the program's own messages never meet these. */
static group groups[MAX_GROUPS];
static _Atomic int n_groups;
static pid_t starter;

struct requests {
    int n;
    MPI_Status *statuses;
    int *awaited_bytes; /* One more than a receive must bring. 0 for other requests. */
    MPI_Request at[];
};

static bool succeeded(kw_scope *s, int code) {
    if (code == MPI_SUCCESS) return kw_ok(s);
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    MPI_Error_string(code, text, &length);
    kw_fail(s, KW_IO_ERROR, "MPI failed on rank %d: %s", groups->rank, text);
    return false;
}

/* MPI_Finalize waits for every rank, so one that fails must leave without it. The launcher then ends the job. */
static void finalize(int status, void *unused) {
    (void)unused;
    int is_finalized;
    if (status == 0 && getpid() == starter && MPI_Finalized(&is_finalized) == MPI_SUCCESS && !is_finalized)
        MPI_Finalize();
}

/* MPI ends the process, or worse, on a call that breaks one of these rules. */
static bool may_call(kw_scope *s) {
    int is_finalized = 0, level = MPI_THREAD_SINGLE, is_main = 0;
    MPI_Finalized(&is_finalized);
    if (!KW_CHECK(s, !is_finalized, "the program has already finalized MPI")) return false;
    MPI_Query_thread(&level);
    MPI_Is_thread_main(&is_main);
    return KW_CHECK(s, is_main || level >= MPI_THREAD_SERIALIZED,
                    "only the thread that started MPI may use it, as it was started below MPI_THREAD_SERIALIZED");
}

/* MPI's own MAX and MIN may lose a NaN. */
/* NOLINTBEGIN(bugprone-macro-parentheses, readability-non-const-parameter): an operator and a type; MPI's signature. */
#define KEEP_BETTER(type, beats)                                                                                       \
    for (int i = 0; i < *n; i++) {                                                                                     \
        type x = ((const type *)in)[i], *best = (type *)best_so_far + i;                                               \
        *best = x beats * best || x != x ? x : *best;                                                                  \
    }
#define DEFINE_EXTREME(name, beats)                                                                                    \
    static MPI_Op name##_of_floats;                                                                                    \
    static void find_##name(void *in, void *best_so_far, int *n, MPI_Datatype *type) {                                 \
        if (*type == MPI_FLOAT) KEEP_BETTER(float, beats)                                                              \
        if (*type == MPI_DOUBLE) KEEP_BETTER(double, beats)                                                            \
    }
DEFINE_EXTREME(max, >)
DEFINE_EXTREME(min, <)
/* NOLINTEND(bugprone-macro-parentheses, readability-non-const-parameter) */

static const group *add_group(kw_scope *s, MPI_Comm communicator) {
    group *added = &groups[n_groups];
    if (!succeeded(s, MPI_Comm_set_errhandler(communicator, MPI_ERRORS_RETURN)) ||
        !succeeded(s, MPI_Comm_rank(communicator, &added->rank)) ||
        !succeeded(s, MPI_Comm_size(communicator, &added->size))) {
        return NULL;
    }
    added->number = n_groups;
    communicators[added->number] = communicator;
    n_groups++;
    return added;
}

static const group *find(int64_t number) {
    return number >= 0 && number < n_groups ? &groups[number] : NULL;
}

static const group *split(kw_scope *s, const group *whole, int color) {
    MPI_Comm part;
    pthread_mutex_lock(&lock);
    bool is_made = may_call(s) && KW_CHECK(s, n_groups < MAX_GROUPS, "a process may have %d groups", MAX_GROUPS) &&
                   succeeded(s, MPI_Comm_split(communicators[whole->number], color, whole->rank, &part));
    const group *made = is_made ? add_group(s, part) : NULL;
    pthread_mutex_unlock(&lock);
    return made;
}

static const group *start(kw_scope *s) {
    int is_initialized = 0, level;
    MPI_Initialized(&is_initialized);
    if (!is_initialized && succeeded(s, MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level))) {
        starter = getpid();
        on_exit(finalize, NULL);
    }
    MPI_Comm world;
    bool has_started = kw_ok(s) && may_call(s) && succeeded(s, MPI_Comm_dup(MPI_COMM_WORLD, &world)) &&
                       succeeded(s, MPI_Op_create(find_max, true, &max_of_floats)) &&
                       succeeded(s, MPI_Op_create(find_min, true, &min_of_floats));
    return has_started ? add_group(s, world) : NULL;
}

static MPI_Datatype element_type(kw_dtype dtype) {
    switch (dtype) {
    case KW_INT32: return MPI_INT32_T;
    case KW_INT64: return MPI_INT64_T;
    case KW_FLOAT32: return MPI_FLOAT;
    case KW_FLOAT64: return MPI_DOUBLE;
    case KW_COMPLEX64: return MPI_C_FLOAT_COMPLEX;
    default: return MPI_C_DOUBLE_COMPLEX;
    }
}

static MPI_Op operation(const transfer *t) {
    bool is_float = kw_dtype_kind(t->dtype) == KW_KIND_FLOAT;
    const MPI_Op operations[] = {[KW_REDUCE_SUM] = MPI_SUM,
                                 [KW_REDUCE_PRODUCT] = MPI_PROD,
                                 [KW_REDUCE_MAX] = is_float ? max_of_floats : MPI_MAX,
                                 [KW_REDUCE_MIN] = is_float ? min_of_floats : MPI_MIN};
    return operations[t->reduction];
}

/* The same piece of every rank's block, by a type that is as long as the piece and as far from the next as a block. */
static int gather_piece(char *piece, int bytes, MPI_Aint block_bytes, MPI_Comm among, MPI_Request *request) {
    MPI_Datatype run, spaced;
    int code = MPI_Type_contiguous(bytes, MPI_BYTE, &run);
    if (code != MPI_SUCCESS) return code;
    code = MPI_Type_create_resized(run, 0, block_bytes, &spaced);
    MPI_Type_free(&run);
    if (code != MPI_SUCCESS) return code;
    code = MPI_Type_commit(&spaced);
    if (code == MPI_SUCCESS) code = MPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, piece, 1, spaced, among, request);
    MPI_Type_free(&spaced);
    return code;
}

/* For a scatter, `root` is the rank whose block the piece is in. */
static int begin_piece(const transfer *t, int root, int64_t first, int count, MPI_Request *request) {
    int64_t size = (int64_t)kw_dtype_size(t->dtype);
    char *piece = t->memory + (root * t->count + first) * size;
    MPI_Datatype type = element_type(t->dtype);
    MPI_Comm among = communicators[t->among->number];
    bool is_own = root == t->among->rank;
    switch (t->kind) {
    case BROADCAST: return MPI_Ibcast(piece, (int)(count * size), MPI_BYTE, t->root, among, request);
    case ALL_GATHER: return gather_piece(piece, (int)(count * size), t->count * size, among, request);
    case ALL_REDUCE: return MPI_Iallreduce(MPI_IN_PLACE, piece, count, type, operation(t), among, request);
    default:
        return MPI_Ireduce(is_own ? MPI_IN_PLACE : piece, is_own ? piece : NULL, count, type, operation(t), root, among,
                           request);
    }
}

static requests *new_requests(kw_scope *s, int64_t most) {
    requests *made = calloc(1, sizeof *made + most * (sizeof(MPI_Request) + sizeof(MPI_Status) + sizeof(int)));
    if (!made) {
        kw_fail(s, KW_OUT_OF_MEMORY, "no memory for MPI's requests");
        return NULL;
    }
    made->statuses = (MPI_Status *)(made->at + most);
    made->awaited_bytes = (int *)(made->statuses + most);
    return made;
}

static requests *begin_collective(kw_scope *s, const transfer *t) {
    int64_t piece = t->message_bytes / (int64_t)kw_dtype_size(t->dtype);
    int n_roots = t->kind == REDUCE_SCATTER ? t->among->size : 1;
    requests *pending = new_requests(s, (t->count / piece + 1) * n_roots);
    for (int root = 0; root < n_roots && pending; root++) {
        for (int64_t first = 0; first < t->count && kw_ok(s); first += piece) {
            int count = (int)(t->count - first < piece ? t->count - first : piece);
            pending->n += succeeded(s, begin_piece(t, root, first, count, &pending->at[pending->n]));
        }
    }
    return pending;
}

/* A message ends with a piece that is not full, even an empty one, so two ranks that disagree on its size find out. */
static requests *begin_exchange(kw_scope *s, const transfer *t) {
    int64_t piece = t->message_bytes - 1, most = 0;
    for (int64_t i = 0; i < t->count; i++) most += t->messages[i].bytes / piece + 1;
    requests *pending = new_requests(s, most);
    MPI_Comm among = communicators[t->among->number];
    for (const message *m = t->messages; m < t->messages + t->count && pending; m++) {
        for (int64_t first = 0; first <= m->bytes && kw_ok(s); first += piece) {
            int bytes = (int)(m->bytes - first < piece ? m->bytes - first : piece);
            char *start = bytes > 0 ? t->memory + m->offset + first : NULL;
            MPI_Request *request = &pending->at[pending->n];
            pending->awaited_bytes[pending->n] = m->is_sent ? 0 : bytes + 1;
            pending->n += succeeded(s, m->is_sent ? MPI_Isend(start, bytes, MPI_BYTE, m->peer, t->tag, among, request)
                                                  : MPI_Irecv(start, bytes, MPI_BYTE, m->peer, t->tag, among, request));
        }
    }
    return pending;
}

static requests *begin(kw_scope *s, const transfer *t) {
    if (!may_call(s)) return NULL;
    pthread_mutex_lock(&lock);
    requests *pending = t->kind == EXCHANGE ? begin_exchange(s, t) : begin_collective(s, t);
    pthread_mutex_unlock(&lock);
    return pending;
}

static bool test_all(kw_scope *s, requests *pending) {
    int done = 0, bytes = 0;
    int code = MPI_Testall(pending->n, pending->at, &done, pending->statuses);
    for (int i = 0; i < pending->n && code == MPI_ERR_IN_STATUS; i++) {
        int own = pending->statuses[i].MPI_ERROR;
        if (own != MPI_SUCCESS && own != MPI_ERR_PENDING) code = own;
    }
    succeeded(s, code);
    for (int i = 0; i < pending->n && done && kw_ok(s); i++) {
        if (pending->awaited_bytes[i] == 0) continue;
        MPI_Get_count(&pending->statuses[i], MPI_BYTE, &bytes);
        KW_CHECK(s, bytes + 1 == pending->awaited_bytes[i], "rank %d has sent a smaller tensor than was awaited",
                 pending->statuses[i].MPI_SOURCE);
    }
    return done;
}

/* Polling lets other threads in, and lets the wait end if another rank never comes. */
static void finish(kw_scope *s, requests *pending, int64_t timeout_seconds) {
    bool done = false;
    may_call(s);
    for (double started = -1; !done && kw_ok(s); sched_yield()) {
        pthread_mutex_lock(&lock);
        done = test_all(s, pending);
        double now = MPI_Wtime();
        pthread_mutex_unlock(&lock);
        if (started < 0) started = now;
        if (done || now - started < (double)timeout_seconds) continue;
        kw_fail(s, KW_IO_ERROR,
                "rank %d has waited %" PRId64 " s for the others; one has left, or makes other calls "
                "(`timeout` under [mpi] sets the limit)",
                groups->rank, timeout_seconds);
    }
    free(pending);
}

const engine kw_mpi_engine = {start, find, split, begin, finish};
