/* A convolution in which each channel has a kernel of its own. A vector of channels is summed for a strip of outputs at
 * once, so that an input is loaded once for all the windows that share it. */
#include "convolution.h"
#include "tile.h"

enum { STRIP = 8, WIDEST = 7 };

struct strip;

typedef struct depthwise {
    const cpu_convolution *v;
    const float *weights, *zeros; /* The first is packed. The second stands for a pixel of padding. */
    int64_t n_channels;
    int width, span; /* A line of the kernel is taken `width` taps at a time, which need `span` pixels for a strip. */
    void (*convolve_strip)(const struct depthwise *job, const struct strip *strip);
} depthwise;

typedef struct strip {
    int64_t row, n_outputs;
    int64_t n_pieces;     /* Of the kernel, less those that lie in the padding above or below. */
    const float **pixels; /* `span` for each piece. */
    int64_t *taps;        /* The first of each piece. */
} strip;

ALWAYS_INLINE void add_piece(vec sums[STRIP], const float *const *pixels, int64_t channel, const float *weights,
                             int64_t weight_step, int64_t n, int width, int stride) {
    vec taps[WIDEST];
    UNROLLED for (int t = 0; t < width; t++) taps[t] = vec_load_first(weights + t * weight_step, n, 0);
    _Pragma("GCC unroll 24") for (int j = 0; j < (STRIP - 1) * stride + width; j++) {
        vec x = vec_load_first(pixels[j] + channel, n, 0);
        UNROLLED for (int t = 0; t < width; t++) {
            if (j >= t && (j - t) % stride == 0 && (j - t) / stride < STRIP) sums[(j - t) / stride] += x * taps[t];
        }
    }
}

ALWAYS_INLINE void convolve_vector(const depthwise *job, const strip *t, int64_t channel, int64_t n, int width,
                                   int stride) {
    const cpu_result *result = &job->v->result;
    int64_t first = channel / PANEL * PANEL, panel_width = cpu_min(PANEL, job->n_channels - first);
    const float *weights = job->weights + first * job->v->matrices.n_taps + channel - first;
    vec sums[STRIP];
    UNROLLED for (int i = 0; i < STRIP; i++) sums[i] = vec_splat(0);
    for (int64_t piece = 0; piece < t->n_pieces; piece++) {
        add_piece(sums, t->pixels + piece * ((STRIP - 1) * stride + width), channel,
                  weights + t->taps[piece] * panel_width, panel_width, n, width, stride);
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

#define STRIP_KERNEL(width, stride)                                                                                    \
    static void strip_##width##_##stride(const depthwise *job, const strip *t) {                                       \
        int64_t channel = 0;                                                                                           \
        for (; channel + LANES <= job->n_channels; channel += LANES)                                                   \
            convolve_vector(job, t, channel, LANES, width, stride);                                                    \
        if (channel < job->n_channels) convolve_vector(job, t, channel, job->n_channels - channel, width, stride);     \
    }
STRIP_KERNEL(1, 1)
STRIP_KERNEL(3, 1)
STRIP_KERNEL(3, 2)
STRIP_KERNEL(5, 1)
STRIP_KERNEL(5, 2)
STRIP_KERNEL(7, 1)

/* The first that suits. A single tap suits any stride and dilation, as its outputs share no pixels. */
static const struct {
    int width, stride;
    void (*run)(const depthwise *job, const strip *t);
} kernels[] = {{7, 1, strip_7_1}, {5, 1, strip_5_1}, {5, 2, strip_5_2},
               {3, 1, strip_3_1}, {3, 2, strip_3_2}, {1, 1, strip_1_1}};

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
    while (kernels[k].width > 1 &&
           (across->kernel % kernels[k].width != 0 || across->stride != kernels[k].stride || across->dilation != 1))
        k++;
    int64_t n_channels = v->matrices.n_features, n_taps = v->matrices.n_taps;
    depthwise job = {v,
                     cpu_floats(s, v->packed),
                     kw_alloc(s, n_channels, sizeof(float)),
                     n_channels,
                     kernels[k].width,
                     (STRIP - 1) * kernels[k].stride + kernels[k].width,
                     kernels[k].run};
    int64_t n_strips = cpu_count_outputs(v) / across->count * cpu_ceil_div(across->count, STRIP);
    size_t scratch_bytes = n_taps * (sizeof(int64_t) + job.span * sizeof(float *));
    cpu_parallel_with_scratch(s, n_strips, cpu_grain_for(STRIP * n_channels * n_taps / 4), scratch_bytes,
                              convolve_strips, &job);
}
