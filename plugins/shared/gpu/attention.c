/* scaled_dot_product_attention. */
#include "job.h"

#include <keyway/ops.h>
#include <math.h>

enum { OUT, QUERY, KEY, VALUE, MASK, LOG_SUMS };

/* Where several query heads share one of the keys and values, the heads become two dimensions: the groups, and the
 * heads of a group, along which the keys and values stay put. */
static void group_heads(gpu_job *job, int64_t n_groups) {
    int groups = job->rank - 1, members = job->rank++;
    int64_t group_size = job->sizes[groups] / n_groups;
    job->sizes[groups] = n_groups;
    job->sizes[members] = group_size;
    for (int k = 0; k < GPU_OPERANDS; k++) {
        bool is_shared = k == KEY || k == VALUE;
        job->strides[members][k] = is_shared ? 0 : job->strides[groups][k];
        if (!is_shared) job->strides[groups][k] *= group_size;
    }
}

/* `operands` are in the order of the enum. The job is yet to be launched. */
static void begin_attention(gpu_job *job, kw_scope *s, gpu_stream *stream, kw_tensors operands, kw_value scale) {
    const kw_tensor *key = operands.at[KEY];
    gpu_job_init(job, s, stream, GPU_ATTENTION, KW_FLOAT32, kw_sizes(operands.at[OUT]));
    gpu_share_matrices(job, operands, gpu_size_back(operands.at[VALUE], 2));
    gpu_matrices *matrices = &job->plan.with.matrices;
    matrices->n_keys = matrices->keys_a_piece = matrices->depth;
    matrices->depth = key ? gpu_size_back(key, 1) : 0;
    if (gpu_size_back(key, 3) > 1) group_heads(job, gpu_size_back(key, 3));
    gpu_set_number(job, 0, scale);
}

/* When decoding, there is one tile for each head, which would leave most of a GPU idle. */
static int64_t count_pieces(const gpu_device *device, const kw_tensor *out, int64_t n_keys) {
    enum { ENOUGH_GROUPS = 256, FEWEST_KEYS = 2 * GPU_TILE };
    int64_t n_queries = gpu_size_back(out, 2), width = gpu_size_back(out, 1);
    if (device->group_size == 1 || n_queries > GPU_FEW_ROWS || out->dim >= KW_MAX_DIMS - 1) return 1;
    int64_t n_groups = out->numel / (n_queries * width) * gpu_ceil_div(width, GPU_TILE);
    return gpu_min(gpu_ceil_div(n_keys, FEWEST_KEYS), gpu_ceil_div(ENOUGH_GROUPS, n_groups));
}

/* Sizes like those of `out`, but that end in these two in place of its last. */
static kw_ints ending_in(const kw_tensor *out, int64_t rows, int64_t columns, int64_t room[KW_MAX_DIMS]) {
    for (int d = 0; d < out->dim; d++) room[d] = out->sizes[d];
    room[out->dim - 1] = rows;
    room[out->dim] = columns;
    return (kw_ints){room, out->dim + 1};
}

/* The pieces are weighed by the softmax of their logarithms, which is attention again: they are its mask and values. */
static void attend_in_pieces(kw_scope *s, gpu_stream *stream, kw_tensors given, kw_value scale, int64_t most_pieces) {
    kw_tensor *out = given.at[OUT];
    int64_t n_keys = gpu_size_back(given.at[KEY], 2), width = gpu_size_back(out, 1), room[KW_MAX_DIMS];
    int64_t keys_a_piece = gpu_ceil_div(n_keys, most_pieces * GPU_TILE) * GPU_TILE,
            n = gpu_ceil_div(n_keys, keys_a_piece);
    kw_tensor *pieces = kw_tensor_new(s, out->device, KW_FLOAT32, ending_in(out, n, width, room), NULL);
    kw_tensor *log_sums = kw_tensor_new(s, out->device, KW_FLOAT32, ending_in(out, 1, n, room), NULL);
    kw_tensor *first = kw_select(s, pieces, -2, 0), *first_sum = kw_select(s, log_sums, -1, 0),
              *joined = kw_unsqueeze(s, out, -2);
    if (!kw_ok(s)) return;
    gpu_job job;
    begin_attention(&job, s, stream,
                    KW_TENSORS(first, given.at[QUERY], given.at[KEY], given.at[VALUE], given.at[MASK], first_sum),
                    scale);
    job.plan.with.matrices.keys_a_piece = keys_a_piece;
    job.plan.n_pieces *= n;
    job.plan.steps[OUT] = width;
    job.plan.steps[LOG_SUMS] = 1;
    gpu_launch(&job);
    begin_attention(&job, s, stream, KW_TENSORS(joined, NULL, NULL, pieces, log_sums), kw_float(1));
    gpu_launch(&job);
}

static void scaled_dot_product_attention(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *query = kw_arg_tensor(c, 0), *key = kw_arg_tensor(c, 1), *value = kw_arg_tensor(c, 2);
    bool is_empty = query->numel == 0 || key->numel == 0 || value->numel == 0, is_causal = kw_arg_bool(c, 5);
    if (is_empty || kw_arg_float(c, 4) != 0 || gpu_size_back(key, 3) != gpu_size_back(value, 3)) return kw_decline(c);
    gpu_stream *stream = gpu_accept(c, GPU_ATTENTION, query->dtype);
    if (!stream || !kw_allocate_results(c)) return;
    kw_tensors operands = KW_TENSORS(kw_result(c, 0), query, key, value, kw_arg_tensor(c, 3));
    kw_value scale = kw_arg_given(c, 6) ? c->args[6] : kw_float(1 / sqrt((double)gpu_size_back(query, 1)));
    int64_t n_pieces = is_causal ? 1 : count_pieces(stream->device, operands.at[OUT], gpu_size_back(key, 2));
    if (n_pieces > 1) return attend_in_pieces(s, stream, operands, scale, n_pieces);
    gpu_job job;
    begin_attention(&job, s, stream, operands, scale);
    job.plan.code = is_causal;
    gpu_launch(&job);
}

const gpu_row gpu_attention_rows[] = {{"aten::scaled_dot_product_attention", scaled_dot_product_attention}, {NULL}};
