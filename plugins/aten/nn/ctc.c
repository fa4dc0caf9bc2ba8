/* Connectionist temporal classification (Graves et al., 2006). A path runs through the states of a target: its labels,
 * with a blank before, between and after them. All numbers are logarithms of probabilities. */
#include "brief.h"
#include "loss.h"

typedef struct lattice {
    int64_t sizes[3];                /* The batch, the time and the states. */
    kw_tensor *classes;              /* [batch, states] */
    kw_tensor *emissions;            /* [time, batch, states] */
    kw_tensor *can_skip;             /* [batch, states]: whether a state may be reached from two before it. */
    kw_tensor *n_steps, *last_state; /* Columns. */
} lattice;

/* The lengths are a list, or a tensor. */
static kw_ints lengths_of(kw_call *c, const char *name, int64_t batch, int64_t most) {
    kw_scope *s = kw_call_scope(c);
    kw_value given = aten_arg(c, name);
    kw_ints lengths = given.tag == KW_TAG_TENSOR ? aten_read_ints(s, given.tensor, name) : as_ints(given);
    bool fit = lengths.n == batch;
    for (int64_t i = 0; i < lengths.n; i++) fit &= lengths.at[i] >= 0 && lengths.at[i] <= most;
    (void)KW_CHECK(s, fit, "%s must be %" PRId64 " numbers from 0 to %" PRId64 ", not %s", name, batch, most,
                   kw_ints_text(s, lengths));
    return lengths;
}

static kw_tensor *column_of(kw_scope *s, const kw_tensor *like, kw_ints numbers) {
    return aten_table(s, like, numbers.at, KW_INT64, KW_INT64, KW_INTS(numbers.n, 1));
}

/* Each state's neighbour: `by` states earlier, or later if that is negative. */
static kw_tensor *shifted(kw_scope *s, kw_tensor *x, int64_t by, double fill) {
    int64_t n = kw_size(s, x, -1);
    kw_tensor *padded = kw_constant_pad_nd_ex(s, x, by > 0 ? KW_INTS(by, 0) : KW_INTS(0, -by), kw_float(fill));
    return kw_narrow(s, padded, -1, by > 0 ? 0 : -by, n);
}

static bool read_lattice(kw_call *c, kw_tensor *x, lattice *l) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *targets = aten_arg(c, "targets").tensor;
    kw_value blank = aten_arg(c, "blank");
    if (!aten_expect_rank(s, x, "log_probs", 3, 3) || !aten_expect_float(s, x, "log_probs") ||
        !aten_expect_rank(s, targets, "targets", 1, 2) || !KW_CHECK(s, x->numel > 0, "log_probs is empty") ||
        !KW_CHECK(s, blank.i >= 0 && blank.i < x->sizes[2], "blank must be one of the classes"))
        return false;
    int64_t batch = x->sizes[1], longest = 0;
    kw_ints lengths = lengths_of(c, "target_lengths", batch, kw_size(s, targets, -1));
    for (int64_t i = 0; i < lengths.n; i++) longest = lengths.at[i] > longest ? lengths.at[i] : longest;
    kw_ints n_steps = lengths_of(c, "input_lengths", batch, x->sizes[0]);
    *l = (lattice){{batch, x->sizes[0], 2 * longest + 1}};
    if (c->shape_only) return kw_ok(s);
    l->n_steps = column_of(s, x, n_steps);
    kw_tensor *n_labels = column_of(s, x, lengths), *places = aten_range(s, x, 0, longest);
    kw_tensor *starts =
        targets->dim == 1 ? kw_sub(s, kw_cumsum(s, n_labels, 0), n_labels)
                          : kw_mul_scalar(s, kw_unsqueeze(s, aten_range(s, x, 0, batch), 1), kw_int(targets->sizes[1]));
    kw_tensor *is_label = kw_lt(s, places, n_labels);
    kw_tensor *labels =
        kw_take(s, aten_moved(s, targets, x, KW_INT64), only_where(s, is_label, kw_add(s, starts, places)));
    labels = kw_unsqueeze(s, kw_where_scalarother(s, is_label, labels, blank), 2);
    l->classes = kw_constant_pad_nd_ex(
        s, kw_flatten_ex(s, kw_constant_pad_nd_ex(s, labels, KW_INTS(1, 0), blank), 1, 2), KW_INTS(0, 1), blank);
    l->can_skip = kw_ne(s, l->classes, shifted(s, l->classes, 2, -1));
    l->last_state = kw_mul_scalar(s, n_labels, kw_int(2));
    l->emissions = kw_gather(s, aten_widen(s, x), 2, kw_expand(s, l->classes, KW_INTS(x->sizes[0], -1, -1)));
    return kw_ok(s);
}

/* 0 at the states from `first` to `last`. */
static kw_tensor *certain_within(kw_scope *s, const lattice *l, kw_tensor *first, kw_tensor *last) {
    kw_tensor *states = aten_range(s, l->classes, 0, kw_size(s, l->classes, 1));
    kw_tensor *is_outside = kw_logical_or(s, kw_lt(s, states, first), kw_gt(s, states, last));
    return kw_masked_fill(s, kw_new_zeros(s, l->emissions, kw_sizes(l->classes)), is_outside, kw_float(-INFINITY));
}

static kw_tensor *final_states(kw_scope *s, const lattice *l) {
    return certain_within(s, l, kw_sub_scalar(s, l->last_state, kw_int(1)), l->last_state);
}

/* Sums the paths up to each time, with that time's emission; or if `direction` is -1, those after it. A sample that has
 * no step at some time keeps what it had. */
static kw_tensor *sum_paths(kw_scope *s, const lattice *l, int direction) {
    int64_t n = kw_size(s, l->emissions, 0);
    kw_tensor **sums = kw_alloc(s, n, sizeof *sums), *zero = kw_number(s, kw_int(0));
    kw_tensor *now = direction > 0 ? certain_within(s, l, zero, zero) : final_states(s, l);
    for (int64_t i = 0; i < n && kw_ok(s); i++) {
        kw_scope turn = kw_scope_within(s), *t = &turn;
        int64_t time = direction > 0 ? i : n - 1 - i;
        kw_tensor *emission = kw_select(t, l->emissions, 0, time),
                  *from = direction > 0 ? now : kw_add(t, now, emission);
        kw_tensor *far = direction > 0 ? shifted(t, from, 2, -INFINITY) : from;
        far = kw_where_scalarother(t, l->can_skip, far, kw_float(-INFINITY));
        if (direction < 0) far = shifted(t, far, -2, -INFINITY);
        kw_tensor *next = kw_logaddexp(t, kw_logaddexp(t, from, shifted(t, from, direction, -INFINITY)), far);
        next = kw_where(t, kw_gt_scalar(t, l->n_steps, kw_int(time)), direction > 0 ? kw_add(t, next, emission) : next,
                        now);
        next = aten_leave(s, t, next);
        sums[time] = direction > 0 ? next : now;
        now = next;
    }
    return kw_stack(s, (kw_tensors){sums, kw_ok(s) ? n : 0});
}

static void ctc_parts(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    lattice l;
    if (!read_lattice(c, ARG(0), &l)) return;
    if (c->shape_only) {
        kw_return(c, aten_empty(s, ARG(0), ARG(0)->dtype, KW_INTS(l.sizes[0]), KW_CONTIGUOUS_FORMAT));
        return kw_return(c, aten_empty(s, ARG(0), ARG(0)->dtype, (kw_ints){l.sizes, 3}, KW_CONTIGUOUS_FORMAT));
    }
    kw_tensor *before = sum_paths(s, &l, 1);
    kw_tensor *total = kw_logsumexp(s, kw_add(s, kw_select(s, before, 0, -1), final_states(s, &l)), KW_INTS(1));
    kw_return(c, aten_cast(s, kw_neg(s, total), ARG(0)->dtype));
    kw_return(c, aten_finish(s, kw_transpose(s, before, 0, 1), ARG(0)->dtype, KW_CONTIGUOUS_FORMAT));
}

/* (grad, log_probs, ...). As in PyTorch, it is the gradient of scores that go through log_softmax first. */
static void ctc_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    lattice l;
    if (!read_lattice(c, ARG(1), &l) || !aten_expect_sizes(s, ARG(6), "log_alpha", (kw_ints){l.sizes, 3})) return;
    for (int i = 0; i <= 5; i += 5) aten_expect_sizes(s, ARG(i), "the loss and its gradient", KW_INTS(l.sizes[0]));
    if (c->shape_only)
        return kw_return(c, aten_empty(s, ARG(1), ARG(1)->dtype, kw_sizes(ARG(1)), KW_CONTIGUOUS_FORMAT));
    kw_tensor *x = aten_widen(s, ARG(1)), *loss = kw_unsqueeze(s, ARG(5), 1);
    kw_tensor *through = kw_add(s, kw_transpose(s, ARG(6), 0, 1), sum_paths(s, &l, -1));
    kw_tensor *classes = kw_expand(s, l.classes, kw_sizes(through));
    kw_tensor *shares = kw_scatter_add(s, kw_zeros_like(s, x), 2, classes, kw_exp(s, kw_add(s, through, loss)));
    kw_tensor *counts = kw_lt(s, aten_along(s, aten_range(s, x, 0, x->sizes[0]), 0, 3), l.n_steps);
    if (aten_arg(c, "zero_infinity").i) counts = kw_logical_and(s, counts, kw_isfinite(s, loss));
    kw_tensor *grad = kw_mul(s, kw_sub(s, kw_exp(s, x), shares), kw_unsqueeze(s, ARG(0), 1));
    kw_return(c, aten_cast(s, only_where(s, counts, grad), ARG(1)->dtype));
}

static void ctc_loss(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    bool is_batch = ARG(0)->dim == 3, zeroes = kw_arg_bool(c, 6);
    kw_tensor *x = is_batch ? ARG(0) : kw_unsqueeze(s, ARG(0), 1);
    kw_ints n_steps = lengths_of(c, "input_lengths", kw_size(s, x, 1), INT32_MAX);
    kw_ints n_labels = lengths_of(c, "target_lengths", kw_size(s, x, 1), INT32_MAX);
    kw_tensor *losses = kw__ctc_loss_ex(s, x, ARG(1), n_steps, n_labels, kw_arg_int(c, 4), zeroes).at[0];
    if (zeroes) losses = except_where(s, kw_isposinf(s, losses), losses);
    if (kw_arg_int(c, 5) == LOSS_MEAN)
        losses = kw_div(s, losses, kw_clamp_min(s, aten_flat(s, column_of(s, x, n_labels)), kw_int(1)));
    kw_return(c, aten_reduce_loss(s, is_batch ? losses : kw_squeeze(s, losses), kw_arg_int(c, 5), NULL));
}

ATEN_RULES(SHAPED("_ctc_loss", ctc_parts), SHAPED("_ctc_loss_backward", ctc_backward),
           DECOMPOSED("ctc_loss.IntList", ctc_loss), DECOMPOSED("ctc_loss.Tensor", ctc_loss));
