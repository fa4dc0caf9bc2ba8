/* Factories whose numbers the host works out from the sizes alone. */
#include "aten.h"
#include "formula.h"
#include <math.h>

/* An empty tensor by the last four arguments, which are the usual options. It checks them, and holds what they mean. */
static kw_tensor *example(kw_call *c, kw_dtype usual) {
    int at = c->n_args - 4;
    return kw_empty_ex(kw_call_scope(c), KW_INTS(0), kw_arg_given(c, at) ? kw_arg_dtype(c, at) : usual,
                       kw_arg_layout(c, at + 1), kw_call_device(c), c->args[at + 3], KW_NO_FORMAT);
}

/* (1 - cos(2 pi i / period)) / 2. The overload without `periodic` is periodic. */
static void hann_window(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    int64_t n = kw_arg_int(c, 0);
    kw_tensor *like = example(c, KW_NO_DTYPE);
    (void)KW_CHECK(s, n >= 0, "window_length must not be negative, but is %" PRId64, n);
    if (!aten_expect_float(s, like, "a window") || !kw_ok(s)) return;
    bool is_periodic = c->args[1].tag != KW_TAG_BOOL || kw_arg_bool(c, 1);
    double period = (double)(is_periodic ? n : n - 1);
    double *window = kw_alloc(s, n, sizeof *window);
    for (int64_t i = 0; window && i < n; i++) window[i] = n == 1 ? 1 : (1 - cos(2 * M_PI * (double)i / period)) / 2;
    kw_return(c, aten_table(s, like, window, KW_FLOAT64, like->dtype, KW_INTS(n)));
}

/* Counts the triangle's elements, and lists them if `rows` and `columns` are given. */
static int64_t list_triangle(const kw_call *c, int64_t *rows, int64_t *columns) {
    bool is_lower = *(const bool *)c->data;
    int64_t height = kw_arg_int(c, 0), width = kw_arg_int(c, 1), n = 0;
    for (int64_t row = 0; row < height && width > 0; row++) {
        double edge = (double)row + (double)kw_arg_int(c, 2) + is_lower; /* A double cannot overflow. */
        int64_t split = (int64_t)fmin(fmax(edge, 0), (double)width);
        int64_t first = is_lower ? 0 : split, count = is_lower ? split : width - split;
        for (int64_t i = 0; rows && i < count; i++) {
            rows[n + i] = row;
            columns[n + i] = first + i;
        }
        n += count;
    }
    return n;
}

static void triangle_indices(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    int64_t height = kw_arg_int(c, 0), width = kw_arg_int(c, 1);
    kw_tensor *like = example(c, KW_INT64);
    (void)KW_CHECK(s, like->dtype == KW_INT64 || like->dtype == KW_INT32, "indices are int32 or int64, not %s",
                   kw_dtype_name(like->dtype));
    (void)KW_CHECK(s, height >= 0 && width >= 0 && height <= INT32_MAX && width <= INT32_MAX,
                   "row and col must be from 0 to 2^31 - 1, not %" PRId64 " and %" PRId64, height, width);
    if (!kw_ok(s)) return;
    int64_t n = list_triangle(c, NULL, NULL);
    int64_t *indices = kw_alloc(s, n, 2 * sizeof *indices);
    if (indices) list_triangle(c, indices, indices + n);
    kw_return(c, aten_table(s, like, indices, KW_INT64, like->dtype, KW_INTS(2, n)));
}

ATEN_RULES(DECOMPOSED("hann_window", hann_window), DECOMPOSED("hann_window.periodic", hann_window),
           DECOMPOSED("tril_indices", triangle_indices, &(const bool){true}),
           DECOMPOSED("triu_indices", triangle_indices, &(const bool){false}));
