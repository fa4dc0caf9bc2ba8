/* einsum. Every operand is viewed with one axis for each label, those of the result first; then pairs of
 * operands are contracted by bmm. */
#include "aten.h"
#include "extents.h"
#include "formula.h"
#include <string.h>

/* A label is a letter's code. The dimensions under an ellipsis take the last labels, so they align on the right. */
enum { N_LETTERS = 128, N_LABELS = N_LETTERS + KW_MAX_DIMS, NO_AXIS = -1 };

typedef struct equation {
    int64_t uses[N_LABELS];
    int64_t axis_of[N_LABELS];
    int64_t ellipsis_rank; /* The most that any operand has. */
    int64_t n_axes;
    int64_t n_result_axes;
    int64_t sizes[N_LABELS];   /* By axis, broadcast. */
    int64_t holders[N_LABELS]; /* By axis, the operands left in which its size is not 1. */
} equation;

static bool is_letter(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

static int64_t count_letters(const char *text, const char *end) {
    int64_t n = 0;
    for (; text < end; text++) n += is_letter(*text);
    return n;
}

/* Gives a label for each dimension that the subscripts from `text` to `end` name. */
static void read_labels(kw_scope *s, const char *text, const char *end, int64_t ellipsis_rank, aten_extents *labels) {
    bool seen_ellipsis = false;
    for (const char *at = text; at < end && kw_ok(s); at++) {
        if (is_letter(*at)) {
            aten_push(labels, *at);
        } else if (!seen_ellipsis && strncmp(at, "...", 3) == 0) {
            aten_extend_range(labels, N_LABELS - ellipsis_rank, N_LABELS);
            seen_ellipsis = true;
            at += 2;
        } else if (*at != ' ') {
            kw_fail(s, KW_INVALID, "the subscripts \"%.*s\" may only have letters and one \"...\"", (int)(end - text),
                    text);
        }
    }
}

static void read_operand(kw_scope *s, equation *e, const char *text, const char *end, const kw_tensor *t,
                         aten_extents *labels) {
    int64_t unnamed = t->dim - count_letters(text, end);
    read_labels(s, text, end, unnamed, labels);
    if (!KW_CHECK(s, labels->n == t->dim, "the subscripts \"%.*s\" do not fit the rank of %s", (int)(end - text), text,
                  kw_tensor_text(s, t))) {
        return;
    }
    if (unnamed > e->ellipsis_rank) e->ellipsis_rank = unnamed;
    for (int64_t i = 0; i < labels->n; i++) e->uses[labels->at[i]]++;
}

/* Without an arrow, the result has the ellipsis, and then the letters that occur once, in order. */
static void assign_axes(kw_scope *s, equation *e, const char *arrow) {
    aten_extents result = {0};
    if (arrow) {
        read_labels(s, arrow + 2, arrow + strlen(arrow), e->ellipsis_rank, &result);
    } else {
        aten_extend_range(&result, N_LABELS - e->ellipsis_rank, N_LABELS);
        for (int64_t label = 0; label < N_LETTERS; label++) {
            if (e->uses[label] == 1) aten_push(&result, label);
        }
    }
    for (int64_t label = 0; label < N_LABELS; label++) {
        e->axis_of[label] = NO_AXIS;
        e->sizes[label] = 1;
    }
    for (int64_t i = 0; i < result.n; i++) {
        int64_t label = result.at[i];
        if (!KW_CHECK(s, e->uses[label] > 0 && e->axis_of[label] == NO_AXIS,
                      "the result's subscript '%c' must occur once there, and in an operand", (char)label)) {
            return;
        }
        e->axis_of[label] = e->n_axes++;
    }
    e->n_result_axes = e->n_axes;
    for (int64_t i = 0; i < N_LABELS; i++) {
        int64_t label = (i + N_LETTERS) % N_LABELS;
        if (e->uses[label] > 0 && e->axis_of[label] == NO_AXIS) e->axis_of[label] = e->n_axes++;
    }
}

/* Views `t` with all of the equation's axes. A label that it repeats selects a diagonal. */
static kw_tensor *align(kw_scope *s, equation *e, kw_tensor *t, const aten_extents *labels) {
    int64_t dim_of[N_LABELS];
    for (int64_t axis = 0; axis < e->n_axes; axis++) dim_of[axis] = NO_AXIS;
    int64_t dim = 0;
    for (int64_t i = 0; i < labels->n && kw_ok(s); i++) {
        int64_t axis = e->axis_of[labels->at[i]];
        int64_t size = t->sizes[dim];
        bool repeated = dim_of[axis] != NO_AXIS;
        int64_t expected = repeated ? t->sizes[dim_of[axis]] : e->sizes[axis];
        (void)KW_CHECK(s, size == expected || (!repeated && (size == 1 || expected == 1)),
                       "the subscript '%c' has both the size %" PRId64 " and the size %" PRId64,
                       labels->at[i] < N_LETTERS ? (char)labels->at[i] : '.', expected, size);
        if (repeated) {
            t = kw_movedim(s, kw_diagonal_ex(s, t, 0, dim_of[axis], dim), -1, dim_of[axis]);
            continue;
        }
        dim_of[axis] = dim++;
        if (size != 1) {
            e->sizes[axis] = size;
            e->holders[axis]++;
        }
    }
    for (int64_t axis = 0; axis < e->n_axes; axis++) {
        if (dim_of[axis] != NO_AXIS) continue;
        t = kw_unsqueeze(s, t, dim);
        dim_of[axis] = dim++;
    }
    return kw_permute(s, t, (kw_ints){dim_of, e->n_axes});
}

static int64_t volume_of_axes(const kw_tensor *t, const aten_extents *axes) {
    int64_t volume = 1;
    for (int64_t i = 0; i < axes->n; i++) volume *= t->sizes[axes->at[i]];
    return volume;
}

static kw_ints join_axes(aten_extents *order, const aten_extents *const groups[4]) {
    order->n = 0;
    for (int i = 0; i < 4; i++) aten_extend(order, aten_ints(groups[i]));
    return aten_ints(order);
}

/* `t` as [batch, rows, columns], where each is a group of axes. In the fourth group it has size 1. */
static kw_tensor *as_matrices(kw_scope *s, kw_tensor *t, const aten_extents *const groups[4]) {
    aten_extents order;
    kw_tensor *ordered = kw_permute(s, t, join_axes(&order, groups));
    return kw_reshape(
        s, ordered, KW_INTS(volume_of_axes(t, groups[0]), volume_of_axes(t, groups[1]), volume_of_axes(t, groups[2])));
}

/* The sum of a * b over the axes in the mask `summed`, which stay with size 1. */
static kw_tensor *sum_of_products(kw_scope *s, kw_tensor *a, kw_tensor *b, uint64_t summed) {
    aten_extents batch = {0}, rows = {0}, columns = {0}, inner = {0};
    for (int64_t axis = 0; axis < a->dim; axis++) {
        if (summed >> axis & 1) {
            aten_push(&inner, axis);
        } else if (a->sizes[axis] == 1) {
            aten_push(&columns, axis);
        } else {
            aten_push(b->sizes[axis] == 1 ? &rows : &batch, axis);
        }
    }
    /* The result is more often contiguous with the earlier axes as the rows. */
    bool swap = rows.n > 0 && columns.n > 0 && columns.at[columns.n - 1] < rows.at[0];
    const aten_extents *first = swap ? &columns : &rows;
    const aten_extents *second = swap ? &rows : &columns;
    kw_tensor *left = as_matrices(s, swap ? b : a, (const aten_extents *[]){&batch, first, &inner, second});
    kw_tensor *right = as_matrices(s, swap ? a : b, (const aten_extents *[]){&batch, &inner, second, first});

    aten_extents order, inverse, sizes = {0};
    join_axes(&order, (const aten_extents *[]){&batch, first, &inner, second});
    for (int64_t i = 0; i < order.n; i++) {
        int64_t axis = order.at[i];
        aten_push(&sizes, summed >> axis & 1 ? 1 : (a->sizes[axis] == 1 ? b : a)->sizes[axis]);
    }
    kw_tensor *product = kw_view(s, kw_bmm(s, left, right), aten_ints(&sizes));
    return kw_permute(s, product, aten_invert(&inverse, aten_ints(&order)));
}

/* Multiplies two operands, and sums over the axes that neither the result nor another operand has. */
static kw_tensor *contract(kw_scope *s, equation *e, kw_tensor *a, kw_tensor *b) {
    uint64_t shared = 0;
    aten_extents only_a = {0}, only_b = {0};
    for (int64_t axis = e->n_result_axes; axis < e->n_axes; axis++) {
        bool in_a = a->sizes[axis] != 1;
        bool in_b = b->sizes[axis] != 1;
        if (in_a && in_b) e->holders[axis]--;
        if (e->holders[axis] != 1 || !(in_a || in_b)) continue;
        e->holders[axis] = 0;
        if (in_a && in_b) {
            shared |= 1ULL << axis;
        } else {
            aten_push(in_a ? &only_a : &only_b, axis);
        }
    }
    if (only_a.n > 0) a = kw_sum_dim_intlist_ex(s, a, aten_ints(&only_a), true, KW_NO_DTYPE);
    if (only_b.n > 0) b = kw_sum_dim_intlist_ex(s, b, aten_ints(&only_b), true, KW_NO_DTYPE);
    return shared && kw_ok(s) ? sum_of_products(s, a, b, shared) : kw_mul(s, a, b);
}

static kw_tensor *take(kw_tensor **operands, int64_t *n, int64_t i) {
    kw_tensor *taken = operands[i];
    memmove(operands + i, operands + i + 1, (size_t)(--*n - i) * sizeof *operands);
    return taken;
}

/* From left to right; or by `path`, which names the pairs in a list whose end each product joins. */
static kw_tensor *contract_all(kw_scope *s, equation *e, kw_tensor **operands, int64_t n, kw_ints path) {
    for (int64_t step = 0; n > 1 && kw_ok(s); step++) {
        if (path.n == 0) {
            operands[0] = contract(s, e, operands[0], take(operands, &n, 1));
            continue;
        }
        int64_t i = path.at[2 * step];
        int64_t j = path.at[2 * step + 1];
        if (!KW_CHECK(s, i != j && i >= 0 && j >= 0 && i < n && j < n,
                      "the path pairs operands %" PRId64 " and %" PRId64 " where %" PRId64 " are left", i, j, n)) {
            break;
        }
        kw_tensor *b = take(operands, &n, i > j ? i : j);
        kw_tensor *a = take(operands, &n, i > j ? j : i);
        operands[n++] = contract(s, e, a, b);
    }
    return operands[0];
}

/* Reads the equation, and gives the operands aligned to it, or NULL. */
static kw_tensor **parse(kw_scope *s, equation *e, const char *text, kw_tensors tensors) {
    aten_extents *labels = kw_alloc(s, tensors.n, sizeof *labels);
    kw_tensor **operands = kw_alloc(s, tensors.n, sizeof *operands);
    const char *arrow = strstr(text, "->");
    const char *end = arrow ? arrow : text + strlen(text);
    const char *term = text;
    for (int64_t i = 0; i < tensors.n && kw_ok(s); i++) {
        const char *comma = memchr(term, ',', (size_t)(end - term));
        if (!KW_CHECK(s, (comma != NULL) == (i + 1 < tensors.n),
                      "the equation \"%s\" is not one for %" PRId64 " operands", text, tensors.n)) {
            break;
        }
        read_operand(s, e, term, comma ? comma : end, tensors.at[i], &labels[i]);
        term = comma ? comma + 1 : end;
    }
    assign_axes(s, e, arrow);
    for (int64_t i = 0; i < tensors.n && kw_ok(s); i++) operands[i] = align(s, e, tensors.at[i], &labels[i]);
    return kw_ok(s) ? operands : NULL;
}

static void einsum(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensors tensors = kw_arg_tensors(c, 1);
    kw_ints path = kw_arg_ints(c, 2);
    (void)KW_CHECK(s, tensors.n > 0, "there must be an operand");
    (void)KW_CHECK(s, !kw_arg_given(c, 2) || path.n == (tensors.n == 1 ? 1 : 2 * (tensors.n - 1)),
                   "the path %s does not contract %" PRId64 " operands", kw_ints_text(s, path), tensors.n);
    equation e = {0};
    kw_tensor **operands = parse(s, &e, kw_arg_string(c, 0), tensors);
    if (!operands) return;
    kw_tensor *result = contract_all(s, &e, operands, tensors.n, path);
    aten_extents summed = {0};
    aten_extend_range(&summed, e.n_result_axes, e.n_axes);
    if (summed.n > 0 && tensors.n == 1) result = kw_sum_dim_intlist(s, result, aten_ints(&summed));
    if (summed.n > 0 && tensors.n > 1) result = kw_view(s, result, aten_sizes_but_last(result, summed.n));
    kw_return(c, result);
}

ATEN_RULES(DECOMPOSED("einsum", einsum));
