/* searchsorted. */
#include "keys.h"
#include "stage.h"

typedef struct search {
    cpu_lane sorted, values; /* Each is all of its tensor. */
    uint64_t *keys;          /* Of the sequences. */
    int64_t n, row_length;   /* Of a sequence, and of the values that are sought in it. */
    bool from_right;
    const kw_tensor *out;
} search;

static void make_sequence_keys(void *context, int64_t begin, int64_t end) {
    const search *job = context;
    for (int64_t i = begin; i < end; i += KEY_BLOCK)
        make_keys(job->keys + i, job->sorted, i, cpu_min(KEY_BLOCK, end - i), false);
}

/* A block of values steps together, so that their loads overlap and nothing branches. */
static void search_values(void *context, int64_t begin, int64_t end) {
    const search job = *(const search *)context;
    for (int64_t n; begin < end; begin += n) {
        int64_t row = begin / job.row_length, counts[KEY_BLOCK];
        n = cpu_min(KEY_BLOCK, cpu_min(end, (row + 1) * job.row_length) - begin);
        const uint64_t *sorted = job.keys + row * job.n;
        uint64_t sought[KEY_BLOCK];
        make_keys(sought, job.values, begin, n, false);
        for (int64_t i = 0; i < n; i++) counts[i] = 0;
        for (int64_t left = job.n, step; left > 0; left -= step) {
            step = left > 1 ? left / 2 : 1;
            for (int64_t i = 0; i < n; i++) {
                uint64_t last = sorted[counts[i] + step - 1];
                counts[i] += step & -(int64_t)((last < sought[i]) | (job.from_right & (last == sought[i])));
            }
        }
        for (int64_t i = 0; i < n; i++) counts[i] = is_nan_key(sought[i], job.values.dtype) ? job.n : counts[i];
        cpu_convert((char *)kw_data(job.out) + begin * kw_dtype_size(job.out->dtype), job.out->dtype, counts, KW_INT64,
                    n);
    }
}

static cpu_lane whole_of(kw_scope *s, const kw_tensor *t, kw_dtype dtype) {
    t = cpu_contiguous(s, t, dtype);
    return (cpu_lane){kw_ok(s) ? kw_data(t) : NULL, (int64_t)kw_dtype_size(dtype), t->numel, dtype};
}

/* (sorted_sequence, self, out_int32, right, side, sorter). For a few values, making keys would cost more than it saves.
 */
static void searchsorted(kw_call *c) {
    enum { LENGTH_A_VALUE = 64, ALWAYS_SHORT = 4096 };
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *sorted = kw_arg_tensor(c, 0), *x = kw_arg_tensor(c, 1);
    if (!cpu_accept(c, has_keys(sorted) && has_keys(x) && !kw_arg_given(c, 5) &&
                           sorted->numel <= ALWAYS_SHORT + LENGTH_A_VALUE * x->numel))
        return;
    kw_dtype dtype = kw_result_type((kw_values){c->args, 2});
    const char *side = kw_arg_string(c, 4);
    search job = {whole_of(s, sorted, dtype),
                  whole_of(s, x, dtype),
                  cpu_temporary(s, sorted->numel * sizeof(uint64_t)),
                  cpu_size_back(sorted, 1),
                  sorted->dim == 1 ? x->numel : cpu_size_back(x, 1),
                  side ? side[0] == 'r' : kw_arg_bool(c, 3),
                  kw_result(c, 0)};
    if (!kw_ok(s)) return;
    cpu_parallel_for(sorted->numel, CPU_GRAIN, make_sequence_keys, &job);
    cpu_parallel_for(x->numel, CPU_GRAIN / 16, search_values, &job);
}

CPU_KERNELS({"aten::searchsorted.Tensor", searchsorted});
