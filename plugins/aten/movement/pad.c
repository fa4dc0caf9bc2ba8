/* Padding. A list of amounts holds (before, after) pairs from the last dimension back; a negative one crops. */
#include "arrange.h"
#include "aten.h"
#include "formula.h"

#include <string.h>

static int64_t padded_dim(const kw_tensor *self, int64_t pair) {
    return self->dim - 1 - pair;
}

static aten_extents padded_sizes(kw_scope *s, const kw_tensor *self, kw_ints amounts) {
    aten_extents sizes = aten_spliced(kw_sizes(self), 0, 0, KW_NO_INTS);
    (void)KW_CHECK(s, amounts.n % 2 == 0 && amounts.n / 2 <= self->dim,
                   "the padding %s must be pairs, at most one for each dimension of %s", kw_ints_text(s, amounts),
                   kw_tensor_text(s, self));
    for (int64_t pair = 0; pair < amounts.n / 2 && kw_ok(s); pair++) {
        int64_t *size = &sizes.at[padded_dim(self, pair)];
        *size = aten_checked_sum(s, *size, aten_checked_sum(s, amounts.at[2 * pair], amounts.at[2 * pair + 1]));
        (void)KW_CHECK(s, *size >= 0, "the padding %s crops more than there is of %s", kw_ints_text(s, amounts),
                       kw_tensor_text(s, self));
    }
    return sizes;
}

/* `t` without the ends whose amounts have the sign given: -1 crops an input, and 1 finds its place in a result. */
static kw_tensor *without_ends(kw_scope *s, kw_tensor *t, kw_ints amounts, int sign) {
    for (int64_t i = 0; i < amounts.n && kw_ok(s); i++) {
        int64_t dim = padded_dim(t, i / 2);
        int64_t cut = aten_checked_product(s, amounts.at[i], sign);
        if (cut > 0 &&
            KW_CHECK(s, cut <= t->sizes[dim], "the padding %s crops more than there is in dimension %" PRId64,
                     kw_ints_text(s, amounts), dim)) {
            t = kw_narrow(s, t, dim, i % 2 == 0 ? cut : 0, t->sizes[dim] - cut);
        }
    }
    return t;
}

static void constant_pad(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_ints amounts = kw_arg_ints(c, 1);
    aten_extents sizes = padded_sizes(s, self, amounts);
    kw_tensor *kept = without_ends(s, self, amounts, -1);
    bool grows = !kw_same_ints(kw_sizes(kept), aten_ints(&sizes));
    kw_tensor *out =
        grows ? aten_empty(s, self, self->dtype, aten_ints(&sizes), kw_suggested_format(self)) : kw_empty_like(s, kept);
    kw_return(c, out);
    if (c->shape_only) return;
    if (grows) kw_fill_(s, out, c->args[2]);
    kw_copy_(s, without_ends(s, out, amounts, 1), kept);
}

/* Where along a dimension of `size` the elements come from, given their `positions` relative to its start. */
typedef kw_tensor *source_of(kw_scope *s, kw_tensor *positions, int64_t size);

/* last - |last - |i||: a fold at each end. */
static kw_tensor *reflected(kw_scope *s, kw_tensor *positions, int64_t size) {
    kw_value last = kw_int(size - 1);
    kw_tensor *from_last = kw_rsub(s, kw_abs(s, positions), last);
    return kw_rsub(s, kw_abs(s, from_last), last);
}

static kw_tensor *replicated(kw_scope *s, kw_tensor *positions, int64_t size) {
    return kw_clamp_ex(s, positions, kw_int(0), kw_int(size - 1));
}

/* For each element of a dimension once it is padded, the element that it repeats. */
static kw_tensor *sources_along(kw_scope *s, const kw_tensor *x, kw_ints amounts, int64_t pair, source_of *source) {
    int64_t size = x->sizes[padded_dim(x, pair)];
    return source(s, aten_range(s, x, -amounts.at[2 * pair], size + amounts.at[2 * pair + 1]), size);
}

static kw_tensor *pad_by_index(kw_scope *s, kw_tensor *x, kw_ints amounts, source_of *source) {
    for (int64_t pair = 0; pair < amounts.n / 2 && kw_ok(s); pair++)
        x = kw_index_select(s, x, padded_dim(x, pair), sources_along(s, x, amounts, pair, source));
    return x;
}

/* Refuses an amount over the size of its dimension less `margin`. */
static bool check_reach(kw_scope *s, const kw_tensor *self, kw_ints amounts, int64_t margin) {
    for (int64_t i = 0; i < amounts.n; i++) {
        int64_t dim = padded_dim(self, i / 2);
        (void)KW_CHECK(s, amounts.at[i] <= self->sizes[dim] - margin,
                       "cannot pad dimension %" PRId64 " of %s by %" PRId64 "; the most is %" PRId64, dim,
                       kw_tensor_text(s, self), amounts.at[i], self->sizes[dim] - margin);
    }
    return kw_ok(s);
}

typedef struct edge_padding {
    source_of *source;
    int64_t n_dims;
} edge_padding;

static bool check_image(kw_scope *s, const kw_tensor *self, kw_ints amounts, int64_t n_dims) {
    if (!KW_CHECK(s, amounts.n == 2 * n_dims, "expected %" PRId64 " amounts of padding, got %s", 2 * n_dims,
                  kw_ints_text(s, amounts)) ||
        !KW_CHECK(s, self->dim == n_dims + 1 || self->dim == n_dims + 2,
                  "expected %" PRId64 " or %" PRId64 " dimensions, got %s", n_dims + 1, n_dims + 2,
                  kw_tensor_text(s, self)))
        return false;
    kw_ints sample = aten_last_sizes(self, n_dims + 1);
    return KW_CHECK(s, aten_volume(sample) > 0, "only the batch may be empty, got %s", kw_tensor_text(s, self));
}

static void pad_edges(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const edge_padding *kind = c->data;
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_ints amounts = kw_arg_ints(c, 1);
    if (!check_image(s, self, amounts, kind->n_dims)) return;
    if (kind->source == reflected && !check_reach(s, self, amounts, 1)) return;
    aten_extents sizes = padded_sizes(s, self, amounts);
    int64_t n_emptied = 0;
    for (int64_t pair = 0; pair < kind->n_dims; pair++) n_emptied += sizes.at[padded_dim(self, pair)] == 0;
    /* As in PyTorch, reflection may leave all but one of the dimensions empty. */
    bool leaves_some = kind->source == reflected ? n_emptied < kind->n_dims : n_emptied == 0;
    if (!KW_CHECK(s, leaves_some, "the padding %s leaves nothing of %s", kw_ints_text(s, amounts),
                  kw_tensor_text(s, self)) ||
        !KW_CHECK(s, self->dtype != KW_BOOL, "bool is not supported; convert to uint8 first"))
        return;
    kw_memory_format format = self->dim == kind->n_dims + 2 ? kw_suggested_format(self) : KW_CONTIGUOUS_FORMAT;
    if (c->shape_only) return kw_return(c, aten_empty(s, self, self->dtype, aten_ints(&sizes), format));
    kw_return(c, kw_contiguous_ex(s, pad_by_index(s, self, amounts, kind->source), format));
}

/* (grad_output, self, padding) */
static void pad_edges_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const edge_padding *kind = c->data;
    kw_tensor *self = kw_arg_tensor(c, 1), *sums = kw_arg_tensor(c, 0);
    kw_ints amounts = kw_arg_ints(c, 2);
    if (!check_image(s, self, amounts, kind->n_dims)) return;
    aten_extents sizes = padded_sizes(s, self, amounts);
    aten_expect_sizes(s, sums, "grad_output", aten_ints(&sizes));
    if (kind->source == reflected) check_reach(s, self, amounts, 1);
    if (c->shape_only) return kw_return(c, aten_empty(s, self, self->dtype, kw_sizes(self), kw_suggested_format(self)));
    sums = aten_widen(s, sums);
    for (int64_t pair = 0; pair < kind->n_dims && kw_ok(s); pair++) {
        int64_t dim = padded_dim(self, pair);
        sizes.at[dim] = self->sizes[dim];
        kw_tensor *sources = sources_along(s, self, amounts, pair, kind->source);
        sums = kw_index_add(s, kw_new_zeros(s, sums, aten_ints(&sizes)), dim, sources, sums);
    }
    kw_return(c, aten_finish_like(s, sums, self));
}

/* What wraps around is what cropping leaves. */
static void pad_circular(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_ints amounts = kw_arg_ints(c, 1);
    int64_t n_leading = self->dim - amounts.n / 2;
    if (!KW_CHECK(s, amounts.n > 0 && amounts.n % 2 == 0 && (n_leading == 1 || n_leading == 2),
                  "the padding %s must be pairs for all but one or two dimensions of %s", kw_ints_text(s, amounts),
                  kw_tensor_text(s, self)) ||
        !check_reach(s, self, amounts, 0))
        return;
    kw_tensor *x = without_ends(s, self, amounts, -1);
    for (int64_t pair = 0; pair < amounts.n / 2 && kw_ok(s); pair++) {
        int64_t dim = padded_dim(x, pair), n = x->sizes[dim], before = amounts.at[2 * pair],
                after = amounts.at[2 * pair + 1];
        before = before > 0 ? before : 0, after = after > 0 ? after : 0;
        if (!KW_CHECK(s, n > 0 || before + after == 0, "cropping leaves nothing to wrap around")) return;
        kw_tensor *turns = x;
        if (before > n || after > n) {
            aten_extents repeats = aten_ones(x->dim);
            repeats.at[dim] = (before > after ? before : after) / n + 1;
            turns = kw_repeat(s, x, aten_ints(&repeats));
        }
        kw_tensor *head = kw_narrow(s, turns, dim, kw_size(s, turns, dim) - before, before);
        x = kw_cat_ex(s, KW_TENSORS(head, x, kw_narrow(s, turns, dim, 0, after)), dim);
    }
    kw_return(c, kw_contiguous(s, x));
}

static void pad(kw_call *c) {
    static const struct {
        const char *name;
        kw_tensor *(*by_pairs[3])(kw_scope *s, kw_tensor *self, kw_ints amounts);
    } modes[] = {
        {"reflect", {kw_reflection_pad1d, kw_reflection_pad2d, kw_reflection_pad3d}},
        {"replicate", {kw_replication_pad1d, kw_replication_pad2d, kw_replication_pad3d}},
        {"circular", {kw__pad_circular, kw__pad_circular, kw__pad_circular}},
    };
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_ints amounts = kw_arg_ints(c, 1);
    const char *mode = kw_arg_string(c, 2);
    double value = kw_arg_float(c, 3);
    if (strcmp(mode, "constant") == 0) {
        kw_return(c, kw_constant_pad_nd_ex(s, self, amounts, kw_float(value)));
        return;
    }
    int64_t i = 0;
    while (i < KW_COUNT(modes) && strcmp(mode, modes[i].name) != 0) i++;
    if (KW_CHECK(s, i < KW_COUNT(modes), "mode must be constant, reflect, replicate or circular, got \"%s\"", mode) &&
        KW_CHECK(s, value == 0, "mode \"%s\" takes no value, got %g", mode, value) &&
        KW_CHECK(s, amounts.n >= 2 && amounts.n <= 6, "mode \"%s\" pads 1 to 3 dimensions, got the padding %s", mode,
                 kw_ints_text(s, amounts))) {
        kw_return(c, modes[i].by_pairs[amounts.n / 2 - 1](s, self, amounts));
    }
}

#define EDGES(name, source, n_dims)                                                                                    \
    SHAPED(name, pad_edges, (&(const edge_padding){source, n_dims})),                                                  \
        SHAPED(name "_backward", pad_edges_backward, (&(const edge_padding){source, n_dims}))

ATEN_RULES(LOWERED("constant_pad_nd", constant_pad), EDGES("reflection_pad1d", reflected, 1),
           EDGES("reflection_pad2d", reflected, 2), EDGES("reflection_pad3d", reflected, 3),
           EDGES("replication_pad1d", replicated, 1), EDGES("replication_pad2d", replicated, 2),
           EDGES("replication_pad3d", replicated, 3), DECOMPOSED("_pad_circular", pad_circular),
           DECOMPOSED("pad", pad));
