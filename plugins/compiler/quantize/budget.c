/* Spends bytes where they take the most off the loss. The layers' losses are predicted and taken to add up, and each
 * trial corrects the prediction's scale. */
#include "narrowing.h"

#include <math.h>

/* One weight's step to the next wider format. */
typedef struct upgrade {
    stored_weight *weight;
    kw_weight_format from, to;
    double gain, bytes;
} upgrade;

static double bytes_in(const stored_weight *w, kw_weight_format format) {
    static const double sizes[] = {[KW_BF16_WEIGHTS] = 2, [KW_INT8_WEIGHTS] = 17.0 / 16, [KW_INT4_WEIGHTS] = 9.0 / 16};
    return (double)w->tensor->numel * (sizes[format] ?: (double)kw_dtype_size(w->tensor->dtype) + 1e-3);
}

static int by_falling_yield(const void *left, const void *right) {
    const upgrade *a = left, *b = right;
    double gap = b->gain * a->bytes - a->gain * b->bytes;
    return (gap > 0) - (gap < 0) ?: (int)b->from - (int)a->from ?: (a->weight > b->weight) - (a->weight < b->weight);
}

/* Four more bits leave about a 256th of the squared error, and bfloat16 a tenth of int8's. */
static int64_t list_upgrades(const narrowing *n, upgrade *all) {
    static const double left[] = {[KW_INT8_WEIGHTS] = 0.1, [KW_INT4_WEIGHTS] = 1.0 / 256};
    int64_t count = 0;
    for (stored_weight *w = n->weights; w < n->weights + n->n_weights; w++) {
        double loss = w->sensitivity * w->error;
        for (kw_weight_format from = w->format; from != KW_FLOAT_WEIGHTS && !w->is_annotated; loss *= left[from--])
            all[count++] =
                (upgrade){w, from, from - 1, loss * (1 - left[from]), bytes_in(w, from - 1) - bytes_in(w, from)};
    }
    if (count > 0) qsort(all, count, sizeof *all, by_falling_yield);
    return count;
}

static void take_first(const upgrade *all, int64_t count, int64_t n_taken) {
    for (int64_t i = 0; i < count; i++)
        all[i].weight->format = all[i].from > all[i].weight->format ? all[i].from : all[i].weight->format;
    for (int64_t i = 0; i < n_taken; i++)
        all[i].weight->format = all[i].to < all[i].weight->format ? all[i].to : all[i].weight->format;
}

/* How many to take for a little under the limit, if taking `n_taken` gave this outcome. */
static int64_t predict(const upgrade *all, int64_t count, int64_t n_taken, comparison outcome, double limit) {
    double left = 0, wanted = 0.98 * (outcome.loss == outcome.error ? limit : limit * limit);
    for (int64_t i = n_taken; i < count; i++) left += all[i].gain;
    double allowed = left * wanted / outcome.loss;
    while (count > 0 && (allowed -= all[count - 1].gain) >= 0) count--;
    return count;
}

comparison meet_limit(kw_scope *s, const narrowing *n, double limit, format_trial *trial, void *data) {
    enum { PATIENCE = 4 };
    upgrade *all = kw_alloc(s, n->n_weights * KW_INT4_WEIGHTS, sizeof *all);
    comparison outcome = trial(s, data), best = outcome;
    if (!all || outcome.error <= limit) return outcome;
    int64_t count = list_upgrades(n, all), too_few = 0, enough = count + 1, n_taken = 0;
    for (int turn = 0; enough - too_few > 1 && kw_ok(s); turn++) {
        if (enough <= count && (turn >= PATIENCE || best.error > 0.93 * limit)) break;
        n_taken = turn < PATIENCE ? predict(all, count, n_taken, outcome, limit) : (too_few + enough) / 2;
        n_taken = n_taken <= too_few ? too_few + 1 : n_taken >= enough ? enough - 1 : n_taken;
        take_first(all, count, n_taken);
        outcome = trial(s, data);
        *(outcome.error <= limit ? &enough : &too_few) = n_taken;
        if (outcome.error <= limit) best = outcome;
    }
    (void)KW_CHECK(s, enough <= count, "no choice of formats stays under an error of %g: the widest gives %.3g", limit,
                   outcome.error);
    take_first(all, count, enough <= count ? enough : count);
    return best;
}
