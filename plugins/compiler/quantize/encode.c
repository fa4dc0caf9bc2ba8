/* Makes the codes of a weight. Each group's scale is the best of several. With moments, the error of each column is
 * made up for by the columns after it, as far as their inputs go together: the method of GPTQ. */
#include "narrowing.h"
#include "shared/algebra.h"
#include "shared/lowbit.h"

#include <keyway/cpu.h>
#include <math.h>

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define EACH_LANE(i) _Pragma("omp simd") for (int i = 0; i < LOWBIT_PANEL; i++)

/* One column of a panel. */
typedef float lanes[LOWBIT_PANEL];

/* A panel's sums of squares. */
typedef struct tally {
    double error, difference, norm;
} tally;

typedef struct encoder {
    const float *matrix;
    int64_t rows, depth, n_groups;
    kw_dtype format;
    const float *importance; /* Of each column's own rounding. */
    const float *feedback;   /* Row k has what each earlier column of its block passes on to column k. Or NULL. */
    int64_t block_size, n_threads;
    lanes *scratch;
    uint8_t *codes;
    uint16_t *scales;
    tally *tallies;
} encoder;

static inline float code_for(float value, float inverse, float top) {
    float x = value * inverse, within = x < -top ? -top : x > top - 1 ? top - 1 : x;
    return within + 0x1.8p23F - 0x1.8p23F;
}

/* The sign of a scale sends the value that is furthest from 0 to the longer side of the integers. */
static void choose_scales(const encoder *e, lanes *values, const float *importance, lanes scales, lanes inverses) {
    bool is_int4 = e->format == KW_UINT8;
    float top = is_int4 ? LOWBIT_INT4_ZERO : 128, first = is_int4 ? 0.8F : 0.992F, step = is_int4 ? 0.02F : 0.005F;
    lanes peaks = {0}, least, errors, tried, inverse;
    for (int k = 0; k < LOWBIT_GROUP; k++)
        EACH_LANE(i) peaks[i] = fabsf(values[k][i]) > fabsf(peaks[i]) ? values[k][i] : peaks[i];
    for (int turn = 0; turn < (is_int4 ? 20 : 10); turn++) {
        EACH_LANE(i) {
            tried[i] = kw_bits_to_float((kw_float_to_bits(peaks[i] / -top * (first + step * (float)turn)) + 0x8000) &
                                        0xffff0000);
            inverse[i] = fabsf(tried[i]) > 0x1p-120F ? 1 / tried[i] : 0;
            errors[i] = 0;
        }
        for (int k = 0; k < LOWBIT_GROUP; k++) EACH_LANE(i) {
                float error = values[k][i] - code_for(values[k][i], inverse[i], top) * tried[i];
                errors[i] += importance[k] * error * error;
            }
        for (int i = 0; i < LOWBIT_PANEL; i++) {
            if (turn == 0 || errors[i] < least[i]) least[i] = errors[i], scales[i] = tried[i], inverses[i] = inverse[i];
        }
    }
}

static void add_feedback(const encoder *e, lanes value, lanes *differences, int64_t k, int64_t from, int64_t to) {
    const float *shares = e->feedback + k * e->block_size - k / e->block_size * e->block_size;
    lanes sums = {0};
    for (int64_t j = from; j < to; j++) EACH_LANE(i) sums[i] += shares[j] * differences[j][i];
    EACH_LANE(i) value[i] += sums[i];
}

static void store_codes(const encoder *e, uint8_t *group, int k, const lanes codes) {
    for (int i = 0; i < LOWBIT_PANEL; i++) {
        uint8_t *word = group + (int64_t)k / (LOWBIT_GROUP / lowbit_words(e->format)) * LOWBIT_WORD_BYTES + 4L * i;
        if (e->format == KW_BFLOAT16) ((uint16_t *)word)[k % 2] = (uint16_t)(kw_float_to_bits(codes[i]) >> 16);
        if (e->format == KW_INT8) word[k % 4] = (uint8_t)(int)codes[i];
        if (e->format == KW_UINT8)
            word[k % 4] = (k & 4 ? word[k % 4] : 0) | ((int)codes[i] + LOWBIT_INT4_ZERO) << (k & 4);
    }
}

static void encode_group(const encoder *e, int64_t panel, int64_t first, lanes *differences) {
    int64_t number = panel * e->n_groups + first / LOWBIT_GROUP;
    lanes given[LOWBIT_GROUP] = {0}, values[LOWBIT_GROUP], scales, inverses, codes, errors = {0}, gaps = {0},
          norms = {0};
    for (int64_t i = 0, row = panel * LOWBIT_PANEL; i < LOWBIT_PANEL && row < e->rows; i++, row++) {
        for (int64_t k = 0; k < LOWBIT_GROUP && first + k < e->depth; k++)
            given[k][i] = e->matrix[row * e->depth + first + k];
    }
    memcpy(values, given, sizeof values);
    for (int k = 0; k < LOWBIT_GROUP && e->feedback; k++)
        add_feedback(e, values[k], differences, first + k, first / e->block_size * e->block_size, first);
    if (e->scales) choose_scales(e, values, e->importance + first, scales, inverses);
    for (int i = 0; i < LOWBIT_PANEL && e->scales; i++)
        e->scales[number * LOWBIT_PANEL + i] = kw_float_to_bfloat16(scales[i]);
    for (int k = 0; k < LOWBIT_GROUP; k++) {
        if (e->feedback) add_feedback(e, values[k], differences, first + k, first, first + k);
        EACH_LANE(i) {
            codes[i] = e->scales ? code_for(values[k][i], inverses[i], e->format == KW_UINT8 ? LOWBIT_INT4_ZERO : 128)
                                 : kw_bfloat16_to_float(kw_float_to_bfloat16(values[k][i]));
            float stored = e->scales ? codes[i] * scales[i] : codes[i], error = values[k][i] - stored;
            differences[first + k][i] = given[k][i] - stored;
            errors[i] += e->importance[first + k] * error * error;
            gaps[i] += differences[first + k][i] * differences[first + k][i];
            norms[i] += given[k][i] * given[k][i];
        }
        store_codes(e, e->codes + number * lowbit_words(e->format) * LOWBIT_WORD_BYTES, k, codes);
    }
    tally *t = &e->tallies[panel];
    for (int i = 0; i < LOWBIT_PANEL; i++) t->error += errors[i], t->difference += gaps[i], t->norm += norms[i];
}

/* An item is a thread's share of the panels. */
static void encode_shares(void *context, int64_t begin, int64_t end) {
    const encoder *e = context;
    int64_t n_panels = lowbit_panels(e->rows);
    for (int64_t panel = n_panels * begin / e->n_threads; panel < n_panels * end / e->n_threads; panel++) {
        for (int64_t first = 0; first < e->depth; first += LOWBIT_GROUP)
            encode_group(e, panel, first, e->scratch + begin * e->n_groups * LOWBIT_GROUP);
    }
}

/* With moments U D U^T, where U is upper triangular with ones on its diagonal, D is the importance and U^T the
 * feedback. What few rows say of the columns' ties is believed only in part. */
static void factor_moments(kw_scope *s, encoder *e, const moments *m) {
    kw_tensor *sums = scaled(s, kw_stack(s, (kw_tensors){m->blocks, m->n_blocks}), 1 / (double)m->n_rows);
    double belief = (double)m->n_rows / (double)(m->n_rows + m->block_size);
    kw_tensor *diagonal = plus(s, scaled(s, diagonal_of(s, sums), 1 - belief), 0.01 / (double)e->depth);
    kw_tensor *damped = kw_add_ex(s, kw_diag_embed(s, diagonal), sums, kw_float(belief));
    kw_tensor *upper = kw_flip(s, kw_linalg_cholesky(s, kw_flip(s, damped, KW_INTS(1, 2))), KW_INTS(1, 2));
    kw_tensor *roots = diagonal_of(s, upper);
    e->importance = kw_data(kw_contiguous(s, squared(s, roots)));
    e->feedback = kw_data(kw_contiguous(s, kw_div(s, kw_mt(s, upper), kw_unsqueeze(s, roots, 2))));
    e->block_size = m->block_size;
}

kw_tuple encode_weight(kw_scope *s, stored_weight *w, kw_tensor *values) {
    kw_dtype format = codes_dtype(w->format);
    lowbit_sizes sizes = lowbit_sizes_of(format, w->rows, w->depth);
    kw_tensor *matrix = kw_contiguous(s, kw_to(s, kw_permute(s, values, (kw_ints){w->order, values->dim}), KW_FLOAT32));
    kw_tuple ends = kw_aminmax(s, matrix);
    (void)KW_CHECK(s, fabs(kw_item(s, ends.at[0]).f) + fabs(kw_item(s, ends.at[1]).f) < 1e30,
                   "the weight \"%s\" has values that are not finite, or nearly so", w->name);
    kw_tuple made = {{kw_tensor_new(s, matrix->device, format, (kw_ints){sizes.at, KW_COUNT(sizes.at)}, NULL)}};
    if (format != KW_BFLOAT16)
        made.at[1] =
            kw_tensor_new(s, matrix->device, KW_BFLOAT16, (kw_ints){sizes.scales, KW_COUNT(sizes.scales)}, NULL);
    int64_t padded = sizes.at[1] * LOWBIT_GROUP, n_threads = kw_cpu_threads(s);
    encoder e = {kw_data(matrix),
                 w->rows,
                 w->depth,
                 sizes.at[1],
                 format,
                 kw_data(kw_full(s, KW_INTS(padded), kw_float(1 / (double)w->depth))),
                 .n_threads = n_threads,
                 kw_alloc(s, n_threads * padded, sizeof(lanes)),
                 kw_data(made.at[0]),
                 made.at[1] ? kw_data(made.at[1]) : NULL,
                 kw_alloc(s, sizes.at[0], sizeof(tally))};
    if (w->moments && w->moments->n_rows > 0 && made.at[1]) factor_moments(s, &e, w->moments);
    if (!kw_ok(s)) return made;
    kw_parallel_for(s, n_threads, 1, encode_shares, &e);
    w->error = w->squared_difference = w->squared_norm = 0;
    for (const tally *t = e.tallies; t < e.tallies + sizes.at[0]; t++)
        w->error += t->error, w->squared_difference += t->difference, w->squared_norm += t->norm;
    return made;
}
