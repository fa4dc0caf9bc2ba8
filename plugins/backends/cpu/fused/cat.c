/* cat of dense tensors, which writes its result once from end to end, where a copy for each would leave gaps. */
#include "convert.h"
#include "stage.h"

/* A row of the result is one position in the dimensions that lie outside `dim` in memory. It has a piece of each input.
 */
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

/* Whether `t` is laid out as `out` is, but for its size along `dim`. */
static bool is_piece_of(const kw_tensor *t, const kw_tensor *out, int64_t dim) {
    bool holds = true;
    for (int32_t d = 0; holds && d < t->dim; d++) {
        bool is_outer = d != dim && out->strides[d] >= out->strides[dim];
        holds = t->sizes[d] == 1 ||
                t->strides[d] == (is_outer ? out->strides[d] / out->sizes[dim] * t->sizes[dim] : out->strides[d]);
    }
    return holds;
}

static void cat(kw_call *c) {
    enum { SHORTEST_PIECE = 32 };
    kw_scope *s = kw_call_scope(c);
    kw_tensors tensors = kw_arg_tensors(c, 0);
    for (int64_t i = 1; i < tensors.n; i++) {
        if (tensors.at[i]->dtype != tensors.at[0]->dtype) return kw_lower(c);
    }
    piece *pieces = kw_alloc(s, tensors.n, sizeof *pieces);
    if (!kw_allocate_results(c) || kw_result(c, 0)->numel == 0) return;
    const kw_tensor *out = kw_result(c, 0);
    int64_t dim = kw_wrap_dim(s, kw_arg_int(c, 1), out->dim),
            step = out->strides[dim] * (int64_t)kw_dtype_size(out->dtype);
    bool are_pieces = true;
    int64_t n_pieces = 0;
    for (int64_t i = 0; are_pieces && i < tensors.n; i++) {
        const kw_tensor *t = tensors.at[i];
        if (t->numel == 0) continue;
        are_pieces = is_piece_of(t, out, dim);
        pieces[n_pieces++] = (piece){kw_data(t), t->sizes[dim] * step};
    }
    if (are_pieces && out->sizes[dim] * step >= SHORTEST_PIECE * n_pieces) {
        joining job = {kw_data(out), pieces, n_pieces, out->sizes[dim] * step};
        return cpu_parallel_for(out->numel * (int64_t)kw_dtype_size(out->dtype), CPU_COPY_GRAIN, join_part, &job);
    }
    for (int64_t i = 0, offset = out->offset; i < tensors.n; i++) {
        const kw_tensor *t = tensors.at[i];
        if (t->numel == 0) continue;
        cpu_assign(s, kw_tensor_view(s, out, out->dtype, kw_sizes(t), out->strides, offset), t);
        offset += t->sizes[dim] * out->strides[dim];
    }
}

CPU_KERNELS({"aten::cat", cat});
