/* A linear layer or a convolution as one packed product. With the channels innermost, a window is a few runs of
 * consecutive floats, so the product reads the image where it lies. */
#include "products/packed.h"
#include "steps.h"

#include <math.h>
#include <string.h>

/* The sizes of a tensor, and its strides with the channels innermost. */
typedef struct geometry {
    int64_t sizes[KW_MAX_DIMS], strides[KW_MAX_DIMS];
    int64_t dim;
} geometry;

typedef struct layer_step {
    cpu_step step;
    geometry image, out; /* The image includes its padding. */
    int64_t padding;     /* Where the input starts in the image. */
    cpu_packed_product product;
    cpu_packing *packing;
    kw_storage *tables; /* Holds the product's arrays. */
} layer_step;

static void destroy_layer(kw_object *object) {
    layer_step *l = (layer_step *)object;
    cpu_packing_release(l->packing);
    kw_object_release(l->tables);
}

static kw_tensor *new_tensor(kw_scope *s, const geometry *g) {
    return kw_tensor_new(s, kw_host_device(), KW_FLOAT32, (kw_ints){g->sizes, g->dim}, g->strides);
}

static kw_tensor *image_of(kw_scope *s, const layer_step *l, kw_tensor *x) {
    if (l->padding == 0) return cpu_with_strides(s, x, l->image.strides);
    kw_tensor *image = new_tensor(s, &l->image);
    if (!kw_ok(s)) return image;
    memset(kw_data(image), 0, image->numel * sizeof(float));
    cpu_assign(s, kw_tensor_view(s, image, KW_FLOAT32, kw_sizes(x), image->strides, l->padding), x);
    return image;
}

static kw_tensor *run_layer(kw_scope *s, const cpu_step *step, kw_tensor *x, kw_tensor *residual) {
    const layer_step *l = (const layer_step *)step;
    kw_tensor *image = image_of(s, l, x);
    if (residual) residual = cpu_with_strides(s, residual, l->out.strides);
    kw_tensor *out = new_tensor(s, &l->out);
    if (!kw_ok(s)) return out;
    cpu_packed_product product = l->product;
    product.input = kw_data(image);
    product.residual = residual ? kw_data(residual) : NULL;
    product.out = kw_data(out);
    CPU_CHOOSE(cpu_multiply_packed)(s, &product);
    return out;
}

/* The axes of the window, and the image's stride along each. */
typedef struct window {
    window_axis axes[WINDOW_RANK];
    int64_t strides[WINDOW_RANK];
} window;

static window lay_out(layer_step *l, const cpu_layer *layer) {
    window w = {0};
    int dim = layer->x->dim, channels = layer->rank > 0 ? 1 : dim - 1;
    read_window(w.axes, layer->rank, layer->x, layer->out, layer->window);
    l->image.dim = l->out.dim = dim;
    memcpy(l->image.sizes, layer->x->sizes, dim * sizeof(int64_t));
    memcpy(l->out.sizes, layer->out->sizes, dim * sizeof(int64_t));
    for (int back = 1; back <= layer->rank; back++)
        l->image.sizes[dim - back] += 2 * w.axes[WINDOW_RANK - back].padding;
    cpu_channels_last((kw_ints){l->image.sizes, dim}, channels, l->image.strides);
    cpu_channels_last((kw_ints){l->out.sizes, dim}, channels, l->out.strides);
    for (int back = 1; back <= layer->rank; back++) {
        w.strides[WINDOW_RANK - back] = l->image.strides[dim - back];
        l->padding += w.axes[WINDOW_RANK - back].padding * l->image.strides[dim - back];
    }
    return w;
}

/* Where each window starts. For a linear layer, every row of the input is a sample. */
static void find_rows(const window *w, int64_t sample_stride, int64_t n_rows, int64_t *offsets) {
    for (int64_t row = 0; row < n_rows; row++) {
        int64_t rest = row, offset = 0;
        for (int i = WINDOW_RANK - 1; i >= 0; i--) {
            offset += rest % w->axes[i].count * w->axes[i].stride * w->strides[i];
            rest /= w->axes[i].count;
        }
        offsets[row] = offset + rest * sample_stride;
    }
}

/* Each place in the kernel has its channels in a row. Neighbours are joined, and long runs cut into equal pieces.
 * Returns how many there are; `runs` may be NULL. */
static int64_t find_runs(const window *w, int64_t n_channels, cpu_run *runs) {
    const window_axis *last = &w->axes[WINDOW_RANK - 1];
    int64_t n_joined = last->dilation == 1 ? last->kernel : 1, length = n_joined * n_channels;
    int64_t n_pieces = cpu_ceil_div(length, CPU_MAX_RUN);
    int64_t n_places = w->axes[0].kernel * w->axes[1].kernel * last->kernel, n = 0;
    for (int64_t place = 0; runs && place < n_places; place += n_joined) {
        int64_t rest = place, offset = 0;
        for (int i = WINDOW_RANK - 1; i >= 0; i--) {
            offset += rest % w->axes[i].kernel * w->axes[i].dilation * w->strides[i];
            rest /= w->axes[i].kernel;
        }
        for (int64_t piece = 0; piece < n_pieces; piece++) {
            int64_t start = length * piece / n_pieces;
            runs[n++] = (cpu_run){offset + start, length * (piece + 1) / n_pieces - start};
        }
    }
    return n_places / n_joined * n_pieces;
}

static double element_or(const kw_tensor *vector, int64_t i, double otherwise) {
    return vector ? ((const float *)kw_data(vector))[i * vector->strides[0]] : otherwise;
}

/* norm(y * scales + bias) = y * scale + shift. It stays out of the weights, so that they are packed as they are. */
static void fold_norm(const cpu_layer *layer, float *scale, float *shift) {
    const cpu_norm *norm = &layer->norm;
    for (int64_t i = 0; i < layer->weight->sizes[0]; i++) {
        double factor = element_or(norm->weight, i, 1) / sqrt(element_or(norm->variance, i, 1) + norm->epsilon);
        double centre = element_or(norm->mean, i, 0) - element_or(layer->bias, i, 0);
        scale[i] = (float)(factor * element_or(layer->scales, i, 1));
        shift[i] = (float)(element_or(norm->bias, i, 0) - centre * factor);
    }
}

static void make_tables(kw_scope *s, layer_step *l, const cpu_layer *layer, const window *w) {
    cpu_packed_product *p = &l->product;
    int64_t n_channels = layer->weight->sizes[1], width = cpu_panel_width(cpu_isa);
    int64_t n_padded = cpu_ceil_div(p->n_features, width) * width;
    p->n_runs = find_runs(w, n_channels, NULL);
    size_t bytes = 2 * n_padded * sizeof(float) + p->n_runs * sizeof(cpu_run) + p->n_rows * sizeof(int64_t);
    l->tables = kw_object_retain(kw_storage_new(s, kw_host_device(), bytes));
    if (!kw_ok(s)) return;
    float *scale = memset(l->tables->memory, 0, bytes), *shift = scale + n_padded;
    cpu_run *runs = (cpu_run *)(shift + n_padded);
    int64_t *row_offsets = (int64_t *)(runs + p->n_runs);
    fold_norm(layer, scale, shift);
    find_runs(w, n_channels, runs);
    find_rows(w, layer->rank > 0 ? l->image.strides[0] : n_channels, p->n_rows, row_offsets);
    p->scale = scale;
    p->shift = shift;
    p->runs = runs;
    p->row_offsets = row_offsets;
}

cpu_step *cpu_layer_step(kw_scope *s, const cpu_layer *layer, cpu_arena *arena) {
    static const kw_type type = {CPU_STEP_TYPE, destroy_layer};
    layer_step *l = kw_object_new(s, &type, sizeof *l);
    if (!l) return NULL;
    int64_t n_features = layer->weight->sizes[0];
    l->step.run = run_layer;
    l->product = (cpu_packed_product){layer->out->numel / n_features, n_features, layer->weight->numel / n_features,
                                      .low = layer->low, .high = layer->high};
    window w = lay_out(l, layer);
    make_tables(s, l, layer, &w);
    l->packing = cpu_pack(s, layer->weight, arena);
    if (!l->packing) return NULL;
    l->product.weights = cpu_packed_data(l->packing);
    l->product.weight_dtype = layer->weight->dtype;
    return &l->step;
}
