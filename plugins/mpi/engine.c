/* The calls to MPI. */
#include "engine.h"

#include <mpi.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

/* MPI_THREAD_SERIALIZED: any thread may call, one at a time. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static MPI_Comm world; /* A duplicate, so that the program's own messages never meet these. */
static int own_rank, world_size;
static pid_t starter;

struct requests {
    int n;
    MPI_Request at[];
};

static bool succeeded(kw_scope *s, int code) {
    if (code == MPI_SUCCESS) return kw_ok(s);
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    MPI_Error_string(code, text, &length);
    kw_fail(s, KW_IO_ERROR, "MPI failed on rank %d: %s", own_rank, text);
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

static void start(kw_scope *s, int *rank, int *size) {
    int is_initialized = 0, level;
    MPI_Initialized(&is_initialized);
    if (!is_initialized && succeeded(s, MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level))) {
        starter = getpid();
        on_exit(finalize, NULL);
    }
    if (kw_ok(s) && may_call(s) && succeeded(s, MPI_Comm_dup(MPI_COMM_WORLD, &world)) &&
        succeeded(s, MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN)) &&
        succeeded(s, MPI_Op_create(find_max, true, &max_of_floats)) &&
        succeeded(s, MPI_Op_create(find_min, true, &min_of_floats)) && succeeded(s, MPI_Comm_rank(world, &own_rank)) &&
        succeeded(s, MPI_Comm_size(world, &world_size))) {
        *rank = own_rank;
        *size = world_size;
    }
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
static int gather_piece(char *piece, int bytes, MPI_Aint block_bytes, MPI_Request *request) {
    MPI_Datatype run, spaced;
    int code = MPI_Type_contiguous(bytes, MPI_BYTE, &run);
    if (code != MPI_SUCCESS) return code;
    code = MPI_Type_create_resized(run, 0, block_bytes, &spaced);
    MPI_Type_free(&run);
    if (code != MPI_SUCCESS) return code;
    code = MPI_Type_commit(&spaced);
    if (code == MPI_SUCCESS) code = MPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, piece, 1, spaced, world, request);
    MPI_Type_free(&spaced);
    return code;
}

/* For a scatter, `root` is the rank whose block the piece is in. */
static int begin_piece(const transfer *t, int root, int64_t first, int count, MPI_Request *request) {
    int64_t size = (int64_t)kw_dtype_size(t->dtype);
    char *piece = t->memory + (root * t->count + first) * size;
    MPI_Datatype type = element_type(t->dtype);
    switch (t->kind) {
    case BROADCAST: return MPI_Ibcast(piece, (int)(count * size), MPI_BYTE, t->root, world, request);
    case ALL_GATHER: return gather_piece(piece, (int)(count * size), t->count * size, request);
    case ALL_REDUCE: return MPI_Iallreduce(MPI_IN_PLACE, piece, count, type, operation(t), world, request);
    default:
        return MPI_Ireduce(root == own_rank ? MPI_IN_PLACE : piece, root == own_rank ? piece : NULL, count, type,
                           operation(t), root, world, request);
    }
}

static requests *begin(kw_scope *s, const transfer *t) {
    if (!may_call(s)) return NULL;
    int64_t piece = t->message_bytes / (int64_t)kw_dtype_size(t->dtype);
    int n_roots = t->kind == REDUCE_SCATTER ? world_size : 1;
    requests *pending = calloc(1, sizeof *pending + (t->count / piece + 1) * n_roots * sizeof(MPI_Request));
    if (!pending) {
        kw_fail(s, KW_OUT_OF_MEMORY, "no memory for MPI's requests");
        return NULL;
    }
    pthread_mutex_lock(&lock);
    for (int root = 0; root < n_roots; root++) {
        for (int64_t first = 0; first < t->count && kw_ok(s); first += piece) {
            int count = (int)(t->count - first < piece ? t->count - first : piece);
            pending->n += succeeded(s, begin_piece(t, root, first, count, &pending->at[pending->n]));
        }
    }
    pthread_mutex_unlock(&lock);
    return pending;
}

/* Polling lets other threads in, and lets the wait end if another rank never comes. */
static void finish(kw_scope *s, requests *pending, int64_t timeout_seconds) {
    int done = 0;
    may_call(s);
    for (double started = -1; !done && kw_ok(s); sched_yield()) {
        pthread_mutex_lock(&lock);
        succeeded(s, MPI_Testall(pending->n, pending->at, &done, MPI_STATUSES_IGNORE));
        double now = MPI_Wtime();
        pthread_mutex_unlock(&lock);
        if (started < 0) started = now;
        if (done || now - started < (double)timeout_seconds) continue;
        kw_fail(s, KW_IO_ERROR,
                "rank %d has waited %" PRId64 " s for the others; one has left, or makes other calls "
                "(`timeout` under [mpi] sets the limit)",
                own_rank, timeout_seconds);
    }
    free(pending);
}

const engine kw_mpi_engine = {start, begin, finish};
