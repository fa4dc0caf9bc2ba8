/* The loops of tiles.h. They are written once, and inlined into a set of tasks for each instruction set. Sums go
 * straight to 32 bits: the instructions that add pairs of products in 16 bits saturate, and are never used. */
#include "tiles.h"

#include <keyway/private/cpu_state.h>

#include <math.h>
#include <string.h>
#ifdef __x86_64__
#include <immintrin.h>
#endif

#define INLINE static inline __attribute__((always_inline))
#define EACH_LANE(i, n) _Pragma("omp simd") for (int i = 0; i < (n); i++) /* NOLINT(bugprone-macro-parentheses) */

enum { MAX_PLANNED_TAPS = 64 };

INLINE int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

INLINE void sum_weights(const convolution *v, int64_t begin, int64_t end) {
    int depth = (int)(v->quads * QUAD);
    for (int64_t filter = begin; filter < end; filter++) {
        const int8_t *row = v->weight + filter * depth;
        int32_t sum = 0;
#pragma omp simd reduction(+ : sum)
        for (int k = 0; k < depth; k++) sum += row[k];
        v->weight_sums[filter] = sum;
    }
}

/* Where one position of the window falls in a channel, for each pixel of a panel. */
typedef struct tap {
    int32_t offsets[LANES]; /* 0 in the padding, */
    uint8_t inside[LANES];  /* where this is 0 and not 0xff. */
    int64_t start;          /* If `is_run`, the offsets of the pixels inside are start + lane. */
    bool is_run;
} tap;

INLINE void plan_tap(const convolution *v, int64_t first_pixel, int64_t position, tap *t) {
    int64_t row = first_pixel / v->out_size[1], column = first_pixel % v->out_size[1];
    int64_t top = position / v->kernel[1] * v->dilation[0] - v->padding[0];
    int64_t left = position % v->kernel[1] * v->dilation[1] - v->padding[1];
    t->start = (top + row * v->stride[0]) * v->size[1] + left + column * v->stride[1];
    t->is_run = true;
    for (int lane = 0; lane < LANES; lane++) {
        int64_t y = top + row * v->stride[0], x = left + column * v->stride[1];
        bool inside = row < v->out_size[0] && y >= 0 && y < v->size[0] && x >= 0 && x < v->size[1];
        t->offsets[lane] = inside ? (int32_t)(y * v->size[1] + x) : 0;
        t->inside[lane] = inside ? 0xff : 0;
        t->is_run &= !inside || t->offsets[lane] == t->start + lane;
        if (++column == v->out_size[1]) column = 0, row++;
    }
}

/* A run may reach into the neighbouring channels, but not out of the image. Padding is the zero point. */
INLINE void read_tap(const convolution *v, int64_t channel, const tap *t, uint8_t *restrict line) {
    int64_t area = v->size[0] * v->size[1], start = channel * area + t->start;
    if (t->is_run && start >= 0 && start + LANES <= v->groups * v->channels * area) {
        memcpy(line, v->input + start, LANES);
    } else {
        const uint8_t *plane = v->input + channel * area;
#pragma GCC unroll 8
        for (int lane = 0; lane < LANES; lane++) line[lane] = plane[t->offsets[lane]];
    }
    uint8_t flip = v->flip, padding = (uint8_t)v->zero_point;
    EACH_LANE(lane, LANES) line[lane] = ((line[lane] ^ flip) & t->inside[lane]) | (padding & ~t->inside[lane]);
}

INLINE void pack(const convolution *v, int64_t begin, int64_t end) {
    int64_t n_taps = v->kernel[0] * v->kernel[1];
    tap taps[MAX_PLANNED_TAPS];
    uint8_t lines[QUAD][LANES] = {{0}};
    for (int64_t panel = begin; panel < end; panel++) {
        int64_t first_pixel = panel % v->n_panels * LANES, first_channel = panel / v->n_panels * v->channels;
        int64_t channel = 0, position = 0;
        uint8_t *restrict out = v->panels + panel * v->quads * LANES * QUAD;
        for (int64_t quad = 0; quad < v->quads; quad++, out += (int64_t)LANES * QUAD) {
            for (int k = 0; k < QUAD && channel < v->channels; k++) {
                tap *t = &taps[position % MAX_PLANNED_TAPS];
                if (channel == 0 || n_taps > MAX_PLANNED_TAPS) plan_tap(v, first_pixel, position, t);
                read_tap(v, first_channel + channel, t, lines[k]);
                if (++position == n_taps) position = 0, channel++;
            }
            EACH_LANE(lane, LANES) {
                out[QUAD * lane] = lines[0][lane];
                out[QUAD * lane + 1] = lines[1][lane];
                out[QUAD * lane + 2] = lines[2][lane];
                out[QUAD * lane + 3] = lines[3][lane];
            }
        }
    }
}

/* sums[f][lane] is the product of rows[f] with that lane of the panel, for at least the first `n` lanes. */
typedef void tile_product(const int8_t *const *rows, const uint8_t *panel, int64_t quads, int n,
                          int32_t sums[FILTERS][LANES]);

INLINE void portable_product(const int8_t *const *rows, const uint8_t *panel, int64_t quads, int n,
                             int32_t sums[FILTERS][LANES]) {
    (void)n;
    memset(sums, 0, FILTERS * sizeof *sums);
    for (int64_t quad = 0; quad < quads; quad++, panel += (int64_t)LANES * QUAD) {
        int16_t x[QUAD][LANES];
        for (int k = 0; k < QUAD; k++) EACH_LANE(lane, LANES) x[k][lane] = panel[QUAD * lane + k];
        for (int f = 0; f < FILTERS; f++) {
            const int8_t *w = rows[f] + quad * QUAD;
            const int16_t a = w[0], b = w[1], c = w[2], d = w[3]; /* NOLINT(bugprone-signed-char-misuse) */
            /* One product of two bytes fits in 16 bits. */
            EACH_LANE(lane, LANES) {
                sums[f][lane] += (int16_t)(x[0][lane] * a) + (int16_t)(x[1][lane] * b) + (int16_t)(x[2][lane] * c) +
                                 (int16_t)(x[3][lane] * d);
            }
        }
    }
}

INLINE void finish_row(const convolution *v, int64_t filter, int64_t at, int n, const int32_t *sums) {
    float y[LANES];
    int32_t shift = v->zero_point * v->weight_sums[filter];
    float scale = v->weight_scales[filter] * v->input_scale, bias = v->bias ? v->bias[filter] : 0;
    float addend_scale = v->addend_scale, addend_zero_point = v->addend_zero_point, floor = v->floor;
    uint8_t flip = v->flip;
    EACH_LANE(i, n) y[i] = (float)(sums[i] - shift) * scale + bias;
    if (v->addend && v->addend_is_float) {
        const float *addend = (const float *)v->addend + at;
        EACH_LANE(i, n) y[i] += (addend[i] - addend_zero_point) * addend_scale;
    } else if (v->addend) {
        const uint8_t *addend = (const uint8_t *)v->addend + at;
        EACH_LANE(i, n) y[i] += ((float)(addend[i] ^ flip) - addend_zero_point) * addend_scale;
    }
    EACH_LANE(i, n) y[i] = y[i] < floor ? floor : y[i];
    float inverse = v->inverse_scale, zero_point = v->out_zero_point;
    if (inverse == 0) {
        memcpy((float *)v->out + at, y, n * sizeof *y);
        return;
    }
    uint8_t *restrict out = (uint8_t *)v->out + at;
    EACH_LANE(i, n) {
        float integer = rintf(isnan(y[i]) ? 0 : y[i] * inverse) + zero_point;
        integer = integer < 0 ? 0 : integer;
        out[i] = (uint8_t)(int32_t)(integer > UINT8_MAX ? UINT8_MAX : integer) ^ flip;
    }
}

/* Whichever of the weights and the panels is smaller is read again and again, from the cache. */
INLINE void multiply(const convolution *v, int64_t begin, int64_t end, tile_product *product) {
    int64_t n_blocks = filter_blocks(v), depth = v->quads * QUAD;
    bool panels_first = v->pixels > v->filters;
    for (int64_t item = begin; item < end; item++) {
        int64_t group = item / (n_blocks * v->n_panels), within = item % (n_blocks * v->n_panels);
        int64_t panel = panels_first ? within / n_blocks : within % v->n_panels;
        int64_t block = panels_first ? within % n_blocks : within / v->n_panels;
        int64_t first = group * v->filters + block * FILTERS, n_rows = smaller(FILTERS, v->filters - block * FILTERS);
        int n = (int)smaller(LANES, v->pixels - panel * LANES);
        const int8_t *rows[FILTERS];
        for (int f = 0; f < FILTERS; f++) rows[f] = v->weight + (first + smaller(f, n_rows - 1)) * depth;
        _Alignas(64) int32_t sums[FILTERS][LANES];
        product(rows, v->panels + (group * v->n_panels + panel) * depth * LANES, v->quads, n, sums);
        for (int64_t f = 0; f < n_rows; f++) {
            int64_t at = (first + f) * v->pixels + panel * LANES;
            if (n == LANES) finish_row(v, first + f, at, LANES, sums[f]);
            if (n < LANES) finish_row(v, first + f, at, n, sums[f]);
        }
    }
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `target` is an attribute. */
#define DEFINE_TASKS(name, target, product)                                                                            \
    target static void name##_sum_weights(void *v, int64_t begin, int64_t end) {                                       \
        sum_weights(v, begin, end);                                                                                    \
    }                                                                                                                  \
    target static void name##_pack(void *v, int64_t begin, int64_t end) {                                              \
        pack(v, begin, end);                                                                                           \
    }                                                                                                                  \
    target static void name##_multiply(void *v, int64_t begin, int64_t end) {                                          \
        multiply(v, begin, end, product);                                                                              \
    }                                                                                                                  \
    static const tile_tasks name##_tasks = {name##_sum_weights, name##_pack, name##_multiply}
/* NOLINTEND(bugprone-macro-parentheses) */

DEFINE_TASKS(baseline, , portable_product);

#ifdef __x86_64__
#ifdef __clang__
#define VNNI __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")))
#else
#define VNNI __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,prefer-vector-width=512")))
#endif

enum { VECTOR_LANES = 16, VECTORS = LANES / VECTOR_LANES };

#define UNROLLED(i, n)                                                                                                 \
    _Pragma("GCC unroll 8") for (int64_t i = 0; i < (n); i++) /* NOLINT(bugprone-macro-parentheses) */

VNNI INLINE void vnni_vectors(const int8_t *const *rows, const uint8_t *panel, int64_t quads, int n_vectors,
                              int32_t sums[FILTERS][LANES]) {
    __m512i totals[FILTERS][VECTORS], x[VECTORS];
    UNROLLED(f, FILTERS) UNROLLED(j, n_vectors) totals[f][j] = _mm512_setzero_si512();
    for (int64_t quad = 0; quad < quads; quad++, panel += (int64_t)LANES * QUAD) {
        UNROLLED(j, n_vectors) x[j] = _mm512_loadu_si512(panel + j * sizeof *x);
        UNROLLED(f, FILTERS) {
            int32_t four;
            memcpy(&four, rows[f] + quad * QUAD, sizeof four);
            __m512i w = _mm512_set1_epi32(four);
            /* With the intrinsic, GCC 12 copies every total to another register and back. */
            UNROLLED(j, n_vectors) __asm__("vpdpbusd %2, %1, %0" : "+v"(totals[f][j]) : "v"(x[j]), "v"(w));
        }
    }
    UNROLLED(f, FILTERS) UNROLLED(j, n_vectors) _mm512_store_si512(sums[f] + j * VECTOR_LANES, totals[f][j]);
}

VNNI static void vnni_product(const int8_t *const *rows, const uint8_t *panel, int64_t quads, int n,
                              int32_t sums[FILTERS][LANES]) {
    if (n <= VECTOR_LANES) return vnni_vectors(rows, panel, quads, 1, sums);
    vnni_vectors(rows, panel, quads, VECTORS, sums);
}

#define AVX2 __attribute__((target("avx2")))

enum { CHUNK = 128, STRIP_LANES = 16, HALF_STRIP = STRIP_LANES / 2 };

/* The even or the odd bytes of each quad of a chunk of the weights, as a pair of 16-bit numbers. */
typedef uint32_t weight_pairs[FILTERS][CHUNK];

AVX2 INLINE void avx2_strip(weight_pairs pairs, const uint8_t *panel, int64_t quads, bool is_odd, int64_t lane,
                            int32_t sums[FILTERS][LANES]) {
    __m256i totals[FILTERS][2], x[2];
    UNROLLED(f, FILTERS) UNROLLED(j, 2) totals[f][j] = _mm256_load_si256((__m256i *)&sums[f][lane + j * HALF_STRIP]);
    for (int64_t quad = 0; quad < quads; quad++) {
        UNROLLED(j, 2) {
            __m256i bytes = _mm256_loadu_si256((const __m256i *)(panel + (quad * LANES + lane) * QUAD) + j);
            x[j] = _mm256_srli_epi16(is_odd ? bytes : _mm256_slli_epi16(bytes, 8), 8);
        }
        UNROLLED(f, FILTERS) {
            __m256i w = _mm256_set1_epi32((int32_t)pairs[f][quad]);
            /* As with VNNI, assembly keeps each total in one register. */
            UNROLLED(j, 2) __asm__("vpaddd %1, %0, %0" : "+x"(totals[f][j]) : "x"(_mm256_madd_epi16(x[j], w)));
        }
    }
    UNROLLED(f, FILTERS) UNROLLED(j, 2) _mm256_store_si256((__m256i *)&sums[f][lane + j * HALF_STRIP], totals[f][j]);
}

INLINE uint32_t widened_pair(int8_t low, int8_t high) {
    return (uint16_t)low | (uint32_t)(uint16_t)high << 16;
}

AVX2 static void avx2_product(const int8_t *const *rows, const uint8_t *panel, int64_t quads, int n,
                              int32_t sums[FILTERS][LANES]) {
    memset(sums, 0, FILTERS * sizeof *sums);
    for (int64_t first = 0; first < quads; first += CHUNK) {
        int count = (int)smaller(CHUNK, quads - first);
        weight_pairs even, odd;
        for (int f = 0; f < FILTERS; f++) {
            const int8_t *w = rows[f] + first * QUAD;
            EACH_LANE(i, count) {
                even[f][i] = widened_pair(w[QUAD * i], w[QUAD * i + 2]);
                odd[f][i] = widened_pair(w[QUAD * i + 1], w[QUAD * i + 3]);
            }
        }
        for (int64_t lane = 0; lane < n; lane += STRIP_LANES) {
            avx2_strip(even, panel + first * LANES * QUAD, count, false, lane, sums);
            avx2_strip(odd, panel + first * LANES * QUAD, count, true, lane, sums);
        }
    }
}

DEFINE_TASKS(avx2, AVX2, avx2_product);
DEFINE_TASKS(vnni, VNNI, vnni_product);
#endif

const tile_tasks *choose_tile_tasks(kw_scope *s) {
    const kw_cpu_state_service *cpu = kw_cpu_state_table(s);
#ifdef __x86_64__
    if (cpu && cpu->isa >= CPU_AVX2) return cpu->has_vnni ? &vnni_tasks : &avx2_tasks;
#endif
    (void)cpu;
    return &baseline_tasks;
}
