/* Recurrent layers: a cell's formula, applied along a sequence, in each direction, layer upon layer. */
#include "brief.h"
#include "packed.h"

/* Only an LSTM has `memory`. */
typedef struct state {
    kw_tensor *hidden, *memory;
} state;

typedef struct weights {
    kw_tensor *input, *hidden;
    kw_tensor *input_bias, *hidden_bias; /* Or NULL. */
    kw_tensor *projection;               /* Of an LSTM's hidden state; or NULL. */
} weights;

/* `a` and `b` are the linear maps of the input and of the hidden state, with the gates side by side. */
typedef struct cell {
    state (*step)(kw_scope *s, kw_tensor *a, kw_tensor *b, state before);
    int n_gates, n_states;
} cell;

static state step_tanh(kw_scope *s, kw_tensor *a, kw_tensor *b, state before) {
    (void)before;
    return (state){kw_tanh(s, kw_add(s, a, b))};
}

static state step_relu(kw_scope *s, kw_tensor *a, kw_tensor *b, state before) {
    (void)before;
    return (state){kw_relu(s, kw_add(s, a, b))};
}

static kw_tensor *gate(kw_scope *s, kw_tensor *gates, int which, const kw_tensor *like) {
    int64_t width = kw_size(s, like, -1);
    return kw_narrow(s, gates, -1, which * width, width);
}

/* h' = n + z (h - n), where n = tanh(a_n + r b_n), and r and z are sigmoids of a + b. */
static state step_gru(kw_scope *s, kw_tensor *a, kw_tensor *b, state before) {
    enum { RESET, UPDATE, NEW };
    kw_tensor *h = before.hidden;
    kw_tensor *sigmoids = kw_sigmoid(s, kw_add(s, a, b));
    kw_tensor *reset = gate(s, sigmoids, RESET, h), *update = gate(s, sigmoids, UPDATE, h);
    kw_tensor *recalled = kw_mul(s, reset, gate(s, b, NEW, h));
    kw_tensor *fresh = kw_tanh(s, kw_add(s, gate(s, a, NEW, h), recalled));
    kw_tensor *kept = kw_mul(s, update, kw_sub(s, h, fresh));
    return (state){kw_add(s, fresh, kept)};
}

/* c' = f c + i g and h' = o tanh(c'), where g is a tanh of a + b, and the other gates are sigmoids. */
static state step_lstm(kw_scope *s, kw_tensor *a, kw_tensor *b, state before) {
    enum { INPUT, FORGET, NEW, OUTPUT };
    kw_tensor *c = before.memory;
    kw_tensor *sums = kw_add(s, a, b), *sigmoids = kw_sigmoid(s, sums);
    kw_tensor *fresh = kw_tanh(s, gate(s, sums, NEW, c));
    kw_tensor *added = kw_mul(s, gate(s, sigmoids, INPUT, c), fresh);
    kw_tensor *kept = kw_mul(s, gate(s, sigmoids, FORGET, c), c);
    kw_tensor *memory = kw_add(s, kept, added), *squashed = kw_tanh(s, memory);
    return (state){kw_mul(s, gate(s, sigmoids, OUTPUT, c), squashed), memory};
}

static const cell tanh_cell = {step_tanh, 1, 1}, relu_cell = {step_relu, 1, 1};
static const cell gru_cell = {step_gru, 3, 1}, lstm_cell = {step_lstm, 4, 2};

static state advance(kw_scope *s, const cell *kind, const weights *w, kw_tensor *mapped_input, state before) {
    kw_tensor *mapped_hidden = kw_linear_ex(s, before.hidden, w->hidden, w->hidden_bias);
    int64_t width = kind->n_gates * kw_size(s, before.memory ?: before.hidden, -1);
    aten_expect_sizes(s, mapped_input, "the input's share of the gates", KW_INTS(kw_size(s, before.hidden, 0), width));
    aten_expect_sizes(s, mapped_hidden, "the state's share of the gates", kw_sizes(mapped_input));
    state after = kind->step(s, mapped_input, mapped_hidden, before);
    if (w->projection) after.hidden = kw_linear(s, after.hidden, w->projection);
    return after;
}

static bool read_state(kw_call *c, int input_rank, int rank, state *first) {
    kw_scope *s = kw_call_scope(c);
    kw_value hx = aten_arg(c, "hx");
    int n = ((const cell *)c->data)->n_states;
    if (!KW_CHECK(s, kw_tensor_count(hx) == n, "hx must be %d tensors, not %" PRId64, n, kw_tensor_count(hx)))
        return false;
    *first = (state){kw_tensor_at(hx, 0), n > 1 ? kw_tensor_at(hx, 1) : NULL};
    const kw_tensor *x = kw_arg_tensor(c, 0), *last = first->memory ?: first->hidden;
    bool fits = x->dim == input_rank && first->hidden->dim == rank &&
                kw_same_ints(aten_sizes_but_last(first->hidden, 1), aten_sizes_but_last(last, 1));
    return KW_CHECK(s, fits, "the input must be %d-D and the states %d-D, of one batch, but are %s and %s", input_rank,
                    rank, kw_tensor_text(s, x), kw_value_text(s, hx));
}

static void one_step(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    state before;
    if (!read_state(c, 2, 2, &before)) return;
    weights w = {kw_arg_tensor(c, 2), kw_arg_tensor(c, 3), kw_arg_tensor(c, 4), kw_arg_tensor(c, 5)};
    state after = advance(s, c->data, &w, kw_linear_ex(s, kw_arg_tensor(c, 0), w.input, w.input_bias), before);
    kw_return(c, after.hidden);
    if (after.memory) kw_return(c, after.memory);
}

static kw_tensor *first_rows(kw_scope *s, kw_tensor *t, int64_t n) {
    return t && n < t->sizes[0] ? kw_narrow(s, t, 0, 0, n) : t;
}

static kw_tensor *with_first_rows(kw_scope *s, kw_tensor *t, kw_tensor *rows) {
    int64_t n = t ? kw_size(s, rows, 0) : 0;
    return t && n < t->sizes[0] ? kw_cat(s, KW_TENSORS(rows, kw_narrow(s, t, 0, n, t->sizes[0] - n))) : rows;
}

/* The hidden state at each time of x, which is [time, batch, features], or packed if there are `batches`. `now` goes
 * from the first state to the last, and a sequence that does not reach a time keeps its own. */
static kw_tensor *sweep(kw_scope *s, const cell *kind, const weights *w, kw_tensor *x, kw_ints batches, bool backwards,
                        state *now) {
    kw_tensor *mapped = kw_linear_ex(s, x, w->input, w->input_bias);
    kw_tensors inputs = batches.n > 0 ? kw_split_with_sizes(s, mapped, batches) : kw_unbind(s, mapped);
    kw_tensor **outputs = kw_alloc(s, inputs.n, sizeof *outputs);
    for (int64_t i = 0; i < inputs.n && kw_ok(s); i++) {
        int64_t time = backwards ? inputs.n - 1 - i : i, n = batches.n > 0 ? batches.at[time] : INT64_MAX;
        kw_scope step = kw_scope_within(s), *t = &step;
        state after =
            advance(t, kind, w, inputs.at[time], (state){first_rows(t, now->hidden, n), first_rows(t, now->memory, n)});
        *now = (state){with_first_rows(t, now->hidden, after.hidden), with_first_rows(t, now->memory, after.memory)};
        kw_scope_close_keeping(t, KW_TENSORS(after.hidden, now->hidden, now->memory));
        outputs[time] = after.hidden;
    }
    return kw_ok(s) ? (batches.n > 0 ? kw_cat : kw_stack)(s, (kw_tensors){outputs, inputs.n}) : x;
}

static bool projects(state first) {
    return first.memory && first.memory->sizes[2] != first.hidden->sizes[2];
}

static int64_t params_per_sweep(const kw_call *c, state first) {
    return (aten_arg(c, "has_biases").i ? 4 : 2) + projects(first);
}

static weights weights_of(const kw_call *c, state first, int64_t sweep_number) {
    kw_value params = aten_arg(c, "params");
    int64_t n = params_per_sweep(c, first), at = sweep_number * n;
    weights w = {kw_tensor_at(params, at), kw_tensor_at(params, at + 1)};
    if (aten_arg(c, "has_biases").i) {
        w.input_bias = kw_tensor_at(params, at + 2);
        w.hidden_bias = kw_tensor_at(params, at + 3);
    }
    if (projects(first)) w.projection = kw_tensor_at(params, at + n - 1);
    return w;
}

/* There is a sweep, with its own first state and weights, for each direction of each layer. */
static bool check_sweeps(kw_call *c, state first, int n_directions) {
    kw_scope *s = kw_call_scope(c);
    int64_t n = aten_checked_product(s, aten_arg(c, "num_layers").i, n_directions);
    int64_t n_params = aten_checked_product(s, n, params_per_sweep(c, first));
    (void)KW_CHECK(s, kw_arg_tensor(c, 0)->sizes[aten_arg(c, "batch_first").i] > 0, "the sequence is empty");
    (void)KW_CHECK(s, n > 0 && first.hidden->sizes[0] == n,
                   "hx is %s, but the layers and directions have %" PRId64 " states", kw_tensor_text(s, first.hidden),
                   n);
    return KW_CHECK(s, kw_tensor_count(aten_arg(c, "params")) == n_params,
                    "params must be %" PRId64 " tensors, not %" PRId64, n_params,
                    kw_tensor_count(aten_arg(c, "params")));
}

static void whole_sequence(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    int n_directions = aten_arg(c, "bidirectional").i ? 2 : 1;
    state first;
    kw_tensor *batch_sizes = kw_tensor_at(aten_arg(c, "batch_sizes"), 0);
    if (!read_state(c, batch_sizes ? 2 : 3, 3, &first) || !check_sweeps(c, first, n_directions)) return;
    kw_ints batches = batch_sizes ? aten_descending(s, batch_sizes, "batch_sizes", first.hidden->sizes[1]) : KW_NO_INTS;
    int64_t n = first.hidden->sizes[0];
    kw_tensor **hiddens = kw_alloc(s, n, sizeof *hiddens), **memories = kw_alloc(s, n, sizeof *memories);
    kw_tensor *x = kw_arg_tensor(c, 0), *sides[2];
    if (aten_arg(c, "batch_first").i) x = kw_transpose(s, x, 0, 1);
    for (int64_t i = 0; i < n && kw_ok(s); i++) {
        int64_t direction = i % n_directions;
        if (i > 0 && direction == 0) x = kw_dropout(s, x, kw_as_float(aten_arg(c, "dropout")), aten_arg(c, "train").i);
        state now = {kw_select(s, first.hidden, 0, i)};
        if (first.memory) now.memory = kw_select(s, first.memory, 0, i);
        weights w = weights_of(c, first, i);
        sides[direction] = sweep(s, c->data, &w, x, batches, direction == 1, &now);
        hiddens[i] = now.hidden;
        memories[i] = now.memory;
        if (direction == n_directions - 1) x = kw_cat_ex(s, (kw_tensors){sides, n_directions}, -1);
    }
    if (!kw_ok(s)) return;
    kw_return(c, aten_arg(c, "batch_first").i ? kw_transpose(s, x, 0, 1) : x);
    kw_return(c, kw_stack(s, (kw_tensors){hiddens, n}));
    if (first.memory) kw_return(c, kw_stack(s, (kw_tensors){memories, n}));
}

#define RECURRENT(name, kind)                                                                                          \
    DECOMPOSED(name ".input", whole_sequence, kind), DECOMPOSED(name ".data", whole_sequence, kind),                   \
        DECOMPOSED(name "_cell", one_step, kind)

ATEN_RULES(RECURRENT("rnn_tanh", &tanh_cell), RECURRENT("rnn_relu", &relu_cell), RECURRENT("gru", &gru_cell),
           RECURRENT("lstm", &lstm_cell));
