/* cat of contiguous tensors, which writes its result once from end to end, where a copy for each would leave gaps. */
#include "convert.h"

/* A row of the result is one position in the dimensions before `dim`. It has a piece of each input. */
typedef struct piece {
    const char *at;
    int64_t bytes;
} piece;

typedef struct joining {
    char *out;
    const piece *pieces;
    int64_t n_pieces, row_bytes;
} joining;

/* Fills these bytes of the result. */
static void join_part(void *context, int64_t begin, int64_t end) {
    const joining *job = context;
    int64_t row = begin / job->row_bytes, skipped = begin % job->row_bytes, k = 0;
    for (; skipped >= job->pieces[k].bytes; k++) skipped -= job->pieces[k].bytes;
    for (; begin < end; skipped = 0) {
        piece p = job->pieces[k];
        int64_t bytes = cpu_min(p.bytes - skipped, end - begin);
        cpu_move_bytes(job->out + begin, p.at + row * p.bytes + skipped, bytes);
        begin += bytes;
        if (++k < job->n_pieces) continue;
        k = 0;
        row++;
    }
}

static bool are_alike_and_contiguous(kw_tensors tensors) {
    for (int64_t i = 0; i < tensors.n; i++) {
        const kw_tensor *t = tensors.at[i];
        bool is_plain = kw_is_contiguous(t) && (t->flags & KW_IS_HOST) && t->numel > 0;
        if (!is_plain || t->dtype != tensors.at[0]->dtype) return false;
    }
    return tensors.n > 0 && kw_suggested_format(tensors.at[0]) == KW_CONTIGUOUS_FORMAT;
}

/* `dim` has yet to be checked. */
static int64_t piece_bytes(const kw_tensor *t, int64_t dim) {
    int64_t bytes = (int64_t)kw_dtype_size(t->dtype);
    for (int64_t d = cpu_max(0, dim < 0 ? dim + t->dim : dim); d < t->dim; d++) bytes *= t->sizes[d];
    return bytes;
}

static void cat(kw_call *c) {
    enum { SHORTEST_PIECE = 32 };
    kw_tensors tensors = kw_arg_tensors(c, 0);
    int64_t dim = kw_arg_int(c, 1);
    if (!are_alike_and_contiguous(tensors) || piece_bytes(tensors.at[0], dim) < SHORTEST_PIECE) return kw_lower(c);
    piece *pieces = kw_alloc(kw_call_scope(c), tensors.n, sizeof *pieces);
    if (!pieces || !kw_allocate_results(c)) return;
    for (int64_t i = 0; i < tensors.n; i++)
        pieces[i] = (piece){kw_data(tensors.at[i]), piece_bytes(tensors.at[i], dim)};
    const kw_tensor *out = kw_result(c, 0);
    joining job = {kw_data(out), pieces, tensors.n, piece_bytes(out, dim)};
    cpu_parallel_for(piece_bytes(out, 0), CPU_COPY_GRAIN, join_part, &job);
}

CPU_KERNELS({"aten::cat", cat});
