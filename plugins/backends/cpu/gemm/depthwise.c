/* A convolution in which each channel has a kernel of its own, or each of a few channels that form a group. A vector of
 * channels is summed for a strip of outputs at once, so that an input is loaded once for all the windows that share it.
 */
#include "convolution.h"
#include "tile.h"

enum { STRIP = 8, WIDEST = 7 };

/* How many groups a vector of outputs belongs to. */
typedef enum grouping { ONE_A_LANE, SEVERAL, ONE } grouping;

struct strip;

typedef struct depthwise {
    const cpu_convolution *v;
    const float *weights, *zeros; /* The first is packed. The second stands for a pixel of padding. */
    int64_t n_channels, group_size;
    int width, span; /* A line of the kernel is taken `width` taps at a time, which need `span` pixels for a strip. */
    void (*convolve_strip)(const struct depthwise *job, const struct strip *strip);
} depthwise;

typedef struct strip {
    int64_t row, n_outputs;
    int64_t n_pieces;     /* Of the kernel, less those that lie in the padding above or below. */
    const float **pixels; /* `span` for each piece. */
    int64_t *taps;        /* The first of each piece. */
} strip;

/* Each lane gets the channel `member` of its group. */
ALWAYS_INLINE vec load_member(const float *pixel, int64_t channel, int64_t n, int64_t size, int64_t member,
                              grouping kind) {
    if (kind == ONE) return vec_splat(pixel[(channel & -size) + member]);
    vec x = vec_load_first(pixel + channel, n, 0);
    return kind == ONE_A_LANE ? x : vec_permute(x, (vec_lane_numbers() & -(int32_t)size) + (int32_t)member);
}

ALWAYS_INLINE void add_piece(vec sums[STRIP], const float *const *pixels, int64_t channel, const float *weights,
                             int64_t weight_step, int64_t n, int width, int stride, int64_t size, int64_t member,
                             grouping kind) {
    vec taps[WIDEST];
    UNROLLED for (int t = 0; t < width; t++) taps[t] =
        vec_load_first(weights + (t * size + member) * weight_step, n, 0);
    _Pragma("GCC unroll 24") for (int j = 0; j < (STRIP - 1) * stride + width; j++) {
        vec x = load_member(pixels[j], channel, n, size, member, kind);
        UNROLLED for (int t = 0; t < width; t++) {
            if (j >= t && (j - t) % stride == 0 && (j - t) / stride < STRIP) sums[(j - t) / stride] += x * taps[t];
        }
    }
}

ALWAYS_INLINE void convolve_vector(const depthwise *job, const strip *t, int64_t channel, int64_t n, int width,
                                   int stride, grouping kind) {
    const int64_t size = kind == ONE_A_LANE ? 1 : job->group_size;
    const cpu_result *result = &job->v->result;
    int64_t first = channel / PANEL * PANEL, panel_width = cpu_min(PANEL, job->n_channels - first);
    const float *weights = job->weights + first * job->v->matrices.n_taps * size + channel - first;
    vec sums[STRIP];
    UNROLLED for (int i = 0; i < STRIP; i++) sums[i] = vec_splat(0);
    for (int64_t piece = 0; piece < t->n_pieces; piece++) {
        for (int64_t member = 0; member < size; member++) {
            add_piece(sums, t->pixels + piece * ((STRIP - 1) * stride + width), channel,
                      weights + t->taps[piece] * size * panel_width, panel_width, n, width, stride, size, member, kind);
        }
    }
    if (t->n_outputs == STRIP)
        return end_vectors(sums, STRIP, n, &result->epilogue.ending, t->row, 1, channel, result->matrix);
    if (t->n_outputs == STRIP - 1)
        return end_vectors(sums, STRIP - 1, n, &result->epilogue.ending, t->row, 1, channel, result->matrix);
    vec kept[STRIP];
    UNROLLED for (int i = 0; i < STRIP; i++) kept[i] = sums[i];
    for (int64_t i = 0; i < t->n_outputs; i++)
        end_vectors(&kept[i], 1, n, &result->epilogue.ending, t->row + i, 1, channel, result->matrix);
}

/* The first that suits is used. A single tap suits any stride and dilation, as its outputs share no pixels. */
#define NARROW_STRIPS(X, kind) X(3, 1, kind) X(3, 2, kind) X(1, 1, kind)
#define STRIPS(X)                                                                                                      \
    X(7, 1, ONE_A_LANE)                                                                                                \
    X(5, 1, ONE_A_LANE) X(5, 2, ONE_A_LANE) NARROW_STRIPS(X, ONE_A_LANE) NARROW_STRIPS(X, SEVERAL) NARROW_STRIPS(X, ONE)

#define STRIP_KERNEL(width, stride, kind)                                                                              \
    static void strip_##width##_##stride##_##kind(const depthwise *job, const strip *t) {                              \
        int64_t channel = 0;                                                                                           \
        for (; channel + LANES <= job->n_channels; channel += LANES)                                                   \
            convolve_vector(job, t, channel, LANES, width, stride, kind);                                              \
        if ((kind) != ONE && channel < job->n_channels)                                                                \
            convolve_vector(job, t, channel, job->n_channels - channel, width, stride, kind);                          \
    }
STRIPS(STRIP_KERNEL)

#define STRIP_ROW(width, stride, kind) {width, stride, kind, strip_##width##_##stride##_##kind},

static const struct strip_kernel {
    int width, stride;
    grouping kind;
    void (*run)(const depthwise *job, const strip *t);
} kernels[] = {STRIPS(STRIP_ROW)};

static bool suits(const struct strip_kernel *k, const window_axis *across, int64_t group_size) {
    bool slides = across->kernel % k->width == 0 && across->stride == k->stride && across->dilation == 1;
    return k->kind == (group_size == 1 ? ONE_A_LANE : group_size < LANES ? SEVERAL : ONE) && (k->width == 1 || slides);
}

static void find_pixels(const depthwise *job, const window_place *place, strip *t) {
    const window_axis *axes = job->v->axes, *across = &axes[2];
    int64_t gap = job->width == 1 ? across->stride : 1;
    t->n_pieces = 0;
    for (int64_t line = 0, kz = 0; kz < axes[0].kernel; kz++) {
        for (int64_t ky = 0; ky < axes[1].kernel; ky++, line++) {
            int64_t z = tap_position(&axes[0], place->at[0], kz), y = tap_position(&axes[1], place->at[1], ky);
            if (!is_in_image(&axes[0], z) || !is_in_image(&axes[1], y)) continue;
            const float *start =
                job->v->image + place->sample * job->v->sample_step + z * axes[0].step + y * axes[1].step;
            for (int64_t kx = 0; kx < across->kernel; kx += job->width, t->n_pieces++) {
                const float **pixels = t->pixels + t->n_pieces * job->span;
                int64_t x = tap_position(across, place->at[2], kx);
                for (int j = 0; j < job->span; j++, x += gap)
                    pixels[j] = is_in_image(across, x) ? start + x * across->step : job->zeros;
                t->taps[t->n_pieces] = line * across->kernel + kx;
            }
        }
    }
}

/* An item is a strip. The epilogue follows a few strips behind, while they are still in the cache. */
static void convolve_strips(void *context, int64_t begin, int64_t end, void *scratch) {
    enum { FINISHED_FLOATS = 4096 };
    const depthwise *job = context;
    const cpu_convolution *v = job->v;
    int64_t width = v->axes[2].count, in_line = cpu_ceil_div(width, STRIP);
    strip t = {begin / in_line * width + begin % in_line * STRIP, .taps = scratch};
    t.pixels = (const float **)(t.taps + v->matrices.n_taps);
    window_place place = place_numbered(v->axes, t.row);
    for (int64_t i = begin, finished = t.row; i < end; i++) {
        t.n_outputs = cpu_min(STRIP, width - place.at[2]);
        find_pixels(job, &place, &t);
        job->convolve_strip(job, &t);
        t.row += t.n_outputs;
        place.at[2] += t.n_outputs - 1;
        next_place(v->axes, &place);
        if ((t.row - finished) * job->n_channels < FINISHED_FLOATS && i + 1 < end) continue;
        cpu_finish_block(&v->result.epilogue, finished, 0, t.row - finished, job->n_channels);
        finished = t.row;
    }
}

void CPU_VARIANT(cpu_convolve_depthwise)(kw_scope *s, const cpu_convolution *v) {
    const window_axis *across = &v->axes[2];
    int k = 0;
    while (!suits(&kernels[k], across, v->matrices.n_channels)) k++;
    int64_t n_channels = v->matrices.n_features, n_taps = v->matrices.n_taps;
    depthwise job = {v,
                     cpu_floats(s, v->packed),
                     kw_alloc(s, n_channels, sizeof(float)),
                     n_channels,
                     v->matrices.n_channels,
                     kernels[k].width,
                     (STRIP - 1) * kernels[k].stride + kernels[k].width,
                     kernels[k].run};
    int64_t n_strips = cpu_count_outputs(v) / across->count * cpu_ceil_div(across->count, STRIP);
    size_t scratch_bytes = n_taps * (sizeof(int64_t) + job.span * sizeof(float *));
    cpu_parallel_with_scratch(s, n_strips, cpu_grain_for(STRIP * n_channels * job.group_size * n_taps / 4),
                              scratch_bytes, convolve_strips, &job);
}
