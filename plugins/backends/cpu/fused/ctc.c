/* The CTC loss and its gradient, a sample at a time. plugins/aten/nn/ctc.c has the same steps as operators. */
#include "map/float32_math.h"
#include "simd.h"
#include "stage.h"

#include <keyway/private/values.h>

typedef struct lattice {
    int64_t n_times, batch, n_classes, n_states;
    const int64_t *n_steps;
    const float *log_probs;
    int32_t *classes; /* For each sample and state. */
    int64_t *last_states;
    float *loss, *before; /* The paths up to each time. */
    const float *grad;
    float *of_log_probs;
    bool zeroes_infinity;
} lattice;

/* A row of states has this many impossible ones on each side. */
enum { MARGIN = 2 };

/* next[i] sums from[i] and its next two neighbours in `direction`, of which the second needs skips[i] to be 0. */
ALWAYS_INLINE void sum_neighbours(float *next, const float *from, const float *skips, int direction, int64_t n) {
#pragma omp simd
    for (int64_t i = 0; i < n; i++) {
        float a = from[i], b = from[i + direction], c = from[i + 2 * direction] + skips[i];
        float most = a > b ? a : b;
        most = most > c ? most : c;
        most = most == -INFINITY ? 0 : most;
        next[i] = most + float32_log(float32_exp(a - most) + float32_exp(b - most) + float32_exp(c - most));
    }
}

typedef struct rows {
    float *now, *from, *skips;
} rows;

static size_t bytes_of_rows(const lattice *l) {
    return 3 * (l->n_states + 2L * MARGIN) * sizeof(float);
}

static rows start_sample(const lattice *l, int64_t sample, float *scratch) {
    int64_t length = l->n_states + 2L * MARGIN;
    for (int64_t i = 0; i < 3 * length; i++) scratch[i] = -INFINITY;
    rows r = {scratch + MARGIN, scratch + MARGIN + length, scratch + MARGIN + 2 * length};
    const int32_t *classes = l->classes + sample * l->n_states;
    for (int64_t i = 2; i < l->n_states; i++) r.skips[i] = classes[i] != classes[i - 2] ? 0 : -INFINITY;
    return r;
}

static void sum_forwards(void *context, int64_t begin, int64_t end, void *scratch) {
    const lattice *l = context;
    for (int64_t sample = begin, n = l->n_states; sample < end; sample++) {
        rows r = start_sample(l, sample, scratch);
        r.now[0] = 0;
        for (int64_t time = 0; time < l->n_times; time++) {
            const float *emissions = l->log_probs + (time * l->batch + sample) * l->n_classes;
            if (time < l->n_steps[sample]) sum_neighbours(r.from, r.now, r.skips, -1, n);
            for (int64_t i = 0; i < n && time < l->n_steps[sample]; i++)
                r.now[i] = r.from[i] + emissions[l->classes[sample * n + i]];
            memcpy(l->before + (sample * l->n_times + time) * n, r.now, n * sizeof(float));
        }
        sum_neighbours(r.from, r.now + l->last_states[sample], &(float){-INFINITY}, -1, 1);
        l->loss[sample] = -r.from[0];
    }
}

static void sum_backwards(void *context, int64_t begin, int64_t end, void *scratch) {
    const lattice *l = context;
    for (int64_t sample = begin, n = l->n_states; sample < end; sample++) {
        rows r = start_sample(l, sample, scratch);
        const int32_t *classes = l->classes + sample * n;
        float loss = l->loss[sample], grad = l->grad[sample];
        for (int64_t i = cpu_max(l->last_states[sample] - 1, 0); i <= l->last_states[sample]; i++) r.now[i] = 0;
        for (int64_t time = l->n_times - 1; time >= 0; time--) {
            const float *emissions = l->log_probs + (time * l->batch + sample) * l->n_classes;
            const float *before = l->before + (sample * l->n_times + time) * n;
            float *out = l->of_log_probs + (time * l->batch + sample) * l->n_classes;
            if (time >= l->n_steps[sample] || (l->zeroes_infinity && !isfinite(loss))) {
                memset(out, 0, l->n_classes * sizeof *out);
                continue;
            }
            _Pragma("omp simd") for (int64_t k = 0; k < l->n_classes; k++) out[k] = float32_exp(emissions[k]) * grad;
            _Pragma("omp simd") for (int64_t i = 0; i < n; i++) r.from[i] =
                float32_exp(before[i] + r.now[i] + loss) * grad;
            for (int64_t i = 0; i < n; i++) {
                out[classes[i]] -= r.from[i];
                r.from[i] = r.now[i] + emissions[classes[i]];
            }
            sum_neighbours(r.now, r.from, r.skips + 2, 1, n);
        }
    }
}

/* Reads (log_probs, targets, input_lengths, target_lengths) from the argument `at`. */
static bool read_lattice(kw_call *c, int at, const kw_tensor *before, lattice *l) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *x = kw_arg_tensor(c, at), *targets = cpu_contiguous(s, kw_arg_tensor(c, at + 1), KW_INT64);
    *l = (lattice){x->sizes[0], x->sizes[1], x->sizes[2], before->sizes[2], c->args[at + 2].ints, cpu_floats(s, x)};
    l->classes = kw_alloc(s, l->batch, l->n_states * sizeof *l->classes);
    l->last_states = kw_alloc(s, l->batch, sizeof *l->last_states);
    int64_t blank = arg_named(c->op, c->args, "blank").i;
    for (int64_t sample = 0, start = 0; sample < l->batch && kw_ok(s); sample++) {
        int64_t n_labels = c->args[at + 3].ints[sample];
        if (!KW_CHECK(s, start + n_labels <= targets->numel, "targets has fewer labels than target_lengths counts"))
            break;
        l->last_states[sample] = 2 * n_labels;
        for (int64_t i = 0; i < l->n_states; i++) {
            int64_t label = i % 2 && i < 2 * n_labels ? ((const int64_t *)kw_data(targets))[start + i / 2] : blank;
            (void)KW_CHECK(s, label >= 0 && label < l->n_classes,
                           "the label %" PRId64 " is not one of the %" PRId64 " classes", label, l->n_classes);
            l->classes[sample * l->n_states + i] = (int32_t)label;
        }
        start += targets->dim == 1 ? n_labels : targets->sizes[1];
    }
    return kw_ok(s);
}

static bool suits(const kw_tensor *x) {
    return x->dtype == KW_FLOAT32 && x->numel < INT32_MAX;
}

static void ctc(kw_call *c) {
    lattice l;
    if (!cpu_accept(c, suits(kw_arg_tensor(c, 0))) || !read_lattice(c, 0, kw_result(c, 1), &l)) return;
    l.loss = kw_data(kw_result(c, 0));
    l.before = kw_data(kw_result(c, 1));
    cpu_parallel_with_scratch(kw_call_scope(c), l.batch, cpu_grain_for(16 * l.n_times * l.n_states), bytes_of_rows(&l),
                              sum_forwards, &l);
}

/* (grad, log_probs, targets, input_lengths, target_lengths, neg_log_likelihood, log_alpha, blank, zero_infinity) */
static void ctc_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    lattice l;
    if (!cpu_accept(c, suits(kw_arg_tensor(c, 1))) || !read_lattice(c, 1, kw_arg_tensor(c, 6), &l)) return;
    l.grad = cpu_floats(s, kw_arg_tensor(c, 0));
    l.loss = (float *)cpu_floats(s, kw_arg_tensor(c, 5));
    l.before = (float *)cpu_floats(s, kw_arg_tensor(c, 6));
    l.of_log_probs = kw_data(kw_result(c, 0));
    l.zeroes_infinity = kw_arg_bool(c, 8);
    cpu_parallel_with_scratch(s, l.batch, cpu_grain_for(16 * l.n_times * l.n_states), bytes_of_rows(&l), sum_backwards,
                              &l);
}

CPU_KERNELS({"aten::_ctc_loss", ctc}, {"aten::_ctc_loss_backward", ctc_backward});
