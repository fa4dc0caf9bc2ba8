/* fused::weighted_rows. Each thread has its own rows of the result, and adds up a run of terms for one in registers. */
#include "simd.h"
#include "stage.h"

typedef struct weighing {
    const float *table, *weights;
    const int64_t *sources, *targets;
    int64_t n_terms, width;
    float *out;
} weighing;

enum { ABREAST = 8, LONGEST_RUN = 32 };

/* For `count` vectors, which hold `n` columns. */
ALWAYS_INLINE void add_run(const weighing *w, int64_t first, int64_t end, int64_t column, int count, int64_t n) {
    float *out = w->out + w->targets[first] * w->width + column;
    vec sums[ABREAST];
    UNROLLED for (int v = 0; v < count; v++) sums[v] = vec_load_first(out + v * LANES, n - v * LANES, 0);
    for (int64_t i = first; i < end; i++) {
        const float *row = w->table + w->sources[i] * w->width + column, weight = w->weights ? w->weights[i] : 1;
        UNROLLED for (int v = 0; v < count; v++) sums[v] += vec_load_first(row + v * LANES, n - v * LANES, 0) * weight;
    }
    UNROLLED for (int v = 0; v < count; v++) vec_store_first(out + v * LANES, n - v * LANES, sums[v]);
}

static void fill_rows(void *context, int64_t begin, int64_t end) {
    const weighing w = *(const weighing *)context;
    memset(w.out + begin * w.width, 0, (end - begin) * w.width * sizeof *w.out);
    for (int64_t first = 0, last; first < w.n_terms; first = last) {
        int64_t target = w.targets[first], column = 0;
        for (last = first + 1; last < cpu_min(w.n_terms, first + LONGEST_RUN) && w.targets[last] == target;) last++;
        if (target < begin || target >= end) continue;
        for (; column + ABREAST * LANES <= w.width; column += ABREAST * LANES)
            add_run(&w, first, last, column, ABREAST, ABREAST * LANES);
        for (; column < w.width; column += LANES) add_run(&w, first, last, column, 1, w.width - column);
    }
}

static const int64_t *checked_indices(kw_scope *s, const kw_tensor *given, int64_t size) {
    const int64_t *at = kw_data(cpu_contiguous(s, given, KW_INT64));
    for (int64_t i = 0; i < given->numel && kw_ok(s); i++)
        (void)KW_CHECK(s, at[i] >= 0 && at[i] < size, "index %" PRId64 " is out of range for %" PRId64 " rows", at[i],
                       size);
    return at;
}

/* Converting a large table for a few of its rows would cost more than the decomposition does. */
static void weighted_rows(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *table = kw_arg_tensor(c, 0), *sources = kw_arg_tensor(c, 1);
    bool is_ready = table->dtype == KW_FLOAT32 && kw_is_contiguous(table);
    if (!cpu_accept(c, cpu_is_fusable(table) && (is_ready || sources->numel >= table->sizes[0]))) return;
    int64_t n = kw_arg_int(c, 4);
    const kw_tensor *out = cpu_target(s, kw_result(c, 0), KW_FLOAT32, true);
    weighing w = {cpu_floats(s, table),
                  cpu_floats(s, kw_arg_tensor(c, 3)),
                  checked_indices(s, sources, table->sizes[0]),
                  checked_indices(s, kw_arg_tensor(c, 2), n + 1),
                  sources->numel,
                  table->sizes[1],
                  kw_data(out)};
    if (kw_ok(s) && n > 0) cpu_parallel_for(n, cpu_grain_for(w.width * (1 + w.n_terms / n)), fill_rows, &w);
    cpu_assign(s, kw_result(c, 0), out);
}

CPU_KERNELS({"fused::weighted_rows", weighted_rows});
