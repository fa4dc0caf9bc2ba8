/* Tensors as text, laid out as PyTorch prints them. */
#include "io/text_stream.h"

#include <keyway/hooks.h>
#include <keyway/kit.h>
#include <keyway/ops.h>
#include <keyway/shapes.h>
#include <keyway/thread.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PREFIX "tensor("

enum {
    INDENT = sizeof PREFIX - 1,
    LINE_WIDTH = 80,
    MOST_ELEMENTS = 1000, /* A larger tensor is summarised, */
    EDGE = 3              /* by this many items at each end of each dimension. */
};

typedef enum notation { WHOLE, FIXED, SCIENTIFIC } notation;

typedef struct printer {
    FILE *out;
    const kw_tensor *t;
    const char **cells; /* The elements that are shown, in row-major order. */
    int width;          /* Of the widest. */
} printer;

static bool is_cut(const kw_tensor *t, int dim) {
    return t->numel > MOST_ELEMENTS && t->sizes[dim] > 2 * EDGE;
}

/* A view of the elements that are shown, so that no others are copied. A dimension that is cut becomes two:
 * which end, and where in it. Those of size 1 are left out, which keeps the rank within bounds. */
static kw_tensor *shown_part(kw_scope *s, kw_tensor *t) {
    if (t->numel <= MOST_ELEMENTS) return t;
    int64_t sizes[KW_MAX_DIMS], strides[KW_MAX_DIMS], rank = 0;
    for (int d = 0; d < t->dim; d++) {
        if (t->sizes[d] == 1) continue;
        if (is_cut(t, d)) {
            sizes[rank] = 2;
            strides[rank++] = (t->sizes[d] - EDGE) * t->strides[d];
        }
        sizes[rank] = is_cut(t, d) ? EDGE : t->sizes[d];
        strides[rank++] = t->strides[d];
    }
    return kw_as_strided(s, t, (kw_ints){sizes, rank}, (kw_ints){strides, rank});
}

/* The real (0) or imaginary (1) part of an element of a contiguous host tensor. */
static kw_value load_part(kw_scope *s, const kw_tensor *host, int64_t i, int part) {
    kw_dtype real = kw_real_dtype(host->dtype);
    return kw_load_element(s, real,
                           (char *)kw_data(host) + i * kw_dtype_size(host->dtype) + part * kw_dtype_size(real));
}

/* One notation serves all the elements: scientific if their magnitudes are far apart or extreme. */
static notation choose_notation(kw_scope *s, const kw_tensor *host, int part) {
    double least = INFINITY, most = 0;
    bool whole = true;
    for (int64_t i = 0; i < host->numel; i++) {
        double x = fabs(kw_as_float(load_part(s, host, i, part)));
        if (x == 0 || !isfinite(x)) continue;
        least = fmin(least, x);
        most = fmax(most, x);
        whole = whole && x == ceil(x);
    }
    if (most / least > 1000 || most > 1e8 || least < 1e-4) return SCIENTIFIC;
    return whole ? WHOLE : FIXED;
}

static const char *number_text(kw_scope *s, kw_value v, notation style) {
    if (v.tag == KW_TAG_BOOL) return v.i ? "True" : "False";
    if (v.tag == KW_TAG_INT) return kw_format(s, "%" PRId64, v.i);
    if (isnan(v.f)) return "nan";
    if (style == WHOLE) return kw_format(s, "%#.0f", v.f);
    return kw_format(s, style == FIXED ? "%.4f" : "%.4e", v.f);
}

static void make_cells(kw_scope *s, printer *p, const kw_tensor *host) {
    p->cells = kw_alloc(s, host->numel, sizeof *p->cells);
    if (!kw_ok(s)) return;
    bool is_complex = kw_dtype_kind(host->dtype) == KW_KIND_COMPLEX;
    notation real_style = choose_notation(s, host, 0);
    notation imaginary_style = is_complex ? choose_notation(s, host, 1) : WHOLE;
    for (int64_t i = 0; i < host->numel; i++) {
        const char *cell = number_text(s, load_part(s, host, i, 0), real_style);
        if (is_complex) {
            const char *imaginary = number_text(s, load_part(s, host, i, 1), imaginary_style);
            cell = kw_format(s, "%s%s%sj", cell, *imaginary == '-' ? "" : "+", imaginary);
        }
        p->cells[i] = cell;
        if ((int)strlen(cell) > p->width) p->width = (int)strlen(cell);
    }
}

/* What comes before item `i` along `dim`. Rows wrap; blocks have more blank lines the more dimensions they have. */
static void print_separator(const printer *p, int dim, int64_t i) {
    int indent = INDENT + dim + 1;
    int newlines = p->t->dim - dim - 1;
    int per_line = (LINE_WIDTH - INDENT - dim) / (p->width + 2);
    if (newlines == 0 && (per_line < 1 || i % per_line == 0)) newlines = 1;
    fputc(',', p->out);
    for (int line = 0; line < newlines; line++) fputc('\n', p->out);
    fprintf(p->out, "%*s", newlines > 0 ? indent : 1, "");
}

static void print_block(printer *p, int dim) {
    if (dim == p->t->dim) {
        fprintf(p->out, "%*s", p->width, *p->cells++);
        return;
    }
    bool cut = is_cut(p->t, dim);
    fputc('[', p->out);
    for (int64_t i = 0; i < (cut ? 2 * EDGE + 1 : p->t->sizes[dim]); i++) {
        if (i > 0) print_separator(p, dim, i);
        if (cut && i == EDGE) {
            fputs(dim + 1 == p->t->dim ? " ..." : "...", p->out);
        } else {
            print_block(p, dim + 1);
        }
    }
    fputc(']', p->out);
}

/* Gives text from malloc, or the failure to make it, to the scope. */
static const char *values_text(kw_scope *s, kw_tensor *t) {
    printer p = {.t = t};
    make_cells(s, &p, kw_to_host(s, shown_part(s, t)));
    text_stream stream;
    open_text_stream(s, &stream);
    p.out = stream.file;
    if (p.out) print_block(&p, 0);
    return close_text_stream(s, &stream);
}

/* Adds ", name=value", on a new line if the last one has no room. */
static const char *annotate(kw_scope *s, const char *text, const char *name, const char *value) {
    const char *last_line = strrchr(text, '\n');
    size_t width = strlen(last_line ? last_line + 1 : text) + strlen(", =)") + strlen(name) + strlen(value);
    if (width < LINE_WIDTH) return kw_format(s, "%s, %s=%s", text, name, value);
    return kw_format(s, "%s,\n%*s%s=%s", text, INDENT, "", name, value);
}

static const char *sizes_text(kw_scope *s, const kw_tensor *t) {
    const char *list = kw_ints_text(s, kw_sizes(t));
    return kw_ok(s) ? kw_format(s, "(%.*s%s)", (int)strlen(list) - 2, list + 1, t->dim == 1 ? "," : "") : "";
}

static bool is_hooked(kw_scope *s, const kw_tensor *t) {
    return kw_keyset_has(t->keys, kw_find_key(s, "Python"));
}

static bool has_readable_values(kw_scope *s, const kw_tensor *t) {
    bool on_meta = kw_keyset_has(t->keys, kw_find_key(s, "Meta"));
    bool is_shell = is_hooked(s, t) && !t->storage->memory && t->numel > 0;
    return !on_meta && !is_shell && t->layout == KW_STRIDED && kw_dtype_kind(t->dtype) != KW_KIND_OPAQUE;
}

/* The dtypes that a reader infers from the numbers. */
static bool is_evident(kw_dtype dtype) {
    return dtype == KW_FLOAT32 || dtype == KW_COMPLEX64 || dtype == KW_INT64 || dtype == KW_BOOL;
}

static const char *describe(kw_scope *s, kw_tensor *t);

static const char *describe_wrapper(kw_scope *s, kw_parts parts) {
    const char *text = "";
    for (int64_t i = 0; i < parts.inner.n; i++) {
        text = kw_format(s, "%s%s\n%s", text, i ? "," : "", describe(s, parts.inner.at[i]));
    }
    return kw_format(s, "%s(%s)", parts.subclass->name, text);
}

static const char *describe(kw_scope *s, kw_tensor *t) {
    kw_parts parts = is_hooked(s, t) && t->layout == KW_STRIDED ? kw_flatten_subclass(s, t) : (kw_parts){0};
    if (parts.inner.n > 0) return describe_wrapper(s, parts);
    bool readable = has_readable_values(s, t);
    bool shows_values = readable && t->numel > 0;
    const char *stand_in = readable ? "[]" : "...";
    const char *text = kw_format(s, PREFIX "%s", shows_values ? values_text(s, t) : stand_in);
    if (t->device.key != kw_host_device().key) {
        text = annotate(s, text, "device", kw_format(s, "'%s'", kw_device_text(s, t->device)));
    }
    if (!readable || (t->numel == 0 && t->dim != 1)) {
        text = annotate(s, text, "size", sizes_text(s, t));
    }
    if (shows_values ? !is_evident(t->dtype) : t->dtype != KW_FLOAT32) {
        text = annotate(s, text, "dtype", kw_dtype_name(t->dtype));
    }
    if (t->layout != KW_STRIDED) text = annotate(s, text, "layout", kw_value_text(s, kw_layout_value(t->layout)));
    if (t->flags & KW_REQUIRES_GRAD) text = annotate(s, text, "requires_grad", "True");
    return kw_format(s, "%s)", text);
}

const char *kw_repr(kw_scope *s, kw_tensor *t) {
    if (!kw_ok(s)) return "";
    if (!t) return "None";
    kw_scope scratch = kw_scope_within(s);
    kw_set_grad_enabled(&scratch, false);
    kw_exclude(&scratch, kw_find_key(&scratch, "Named"), true); /* It would refuse the view of the edges. */
    kw_exclude(&scratch, kw_find_key(&scratch, "FunctionHooks"), true);
    kw_exclude(&scratch, kw_find_key(&scratch, "Python"), true); /* No mode sees printing. */
    char *text = strdup(describe(&scratch, t));
    kw_scope_close(&scratch);
    if (!text) kw_fail(s, KW_OUT_OF_MEMORY, "out of memory for the text of a tensor");
    kw_defer(s, free, text);
    return kw_ok(s) ? text : "";
}
