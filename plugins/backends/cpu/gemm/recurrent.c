/* Whole sequences of LSTMs and GRUs. The inputs of all times go through their weights in one product. The state's
 * weights are packed once, and then each time takes one product, which serves both directions, and one pass over the
 * gates. */
#include "stage.h"
#include "weights.h"

#include <string.h>

enum { INPUT, STATES, PARAMS, HAS_BIASES, N_LAYERS, DROPOUT, TRAIN, BIDIRECTIONAL, BATCH_FIRST };

/* One direction of a layer. */
typedef struct sweep {
    cpu_factor input_weights, state_weights;
    cpu_epilogue input_bias, state_bias;
    float *gates;           /* [time, batch, gate, unit]: the input's share. */
    float *recalled;        /* [batch, gate, unit]: the state's share, now. */
    float *hidden, *memory; /* [batch, unit], in the call's results. */
} sweep;

typedef struct layer {
    int64_t length, batch, n_inputs, n_units, n_gates, n_directions;
    const float *input;
    float *output; /* [time, batch, direction, unit] */
    sweep sweeps[2];
    int64_t step;
} layer;

static cpu_product describe_inputs(const void *context, int64_t direction) {
    const layer *l = context;
    const sweep *w = &l->sweeps[direction];
    int64_t width = l->n_gates * l->n_units;
    return (cpu_product){l->length * l->batch,
                         width,
                         l->n_inputs,
                         {w->gates, width, 1},
                         {(float *)l->input, l->n_inputs, 1},
                         w->input_weights,
                         .epilogue = &w->input_bias};
}

static cpu_product describe_states(const void *context, int64_t direction) {
    const layer *l = context;
    const sweep *w = &l->sweeps[direction];
    int64_t width = l->n_gates * l->n_units;
    return (cpu_product){l->batch,
                         width,
                         l->n_units,
                         {w->recalled, width, 1},
                         {w->hidden, l->n_units, 1},
                         w->state_weights,
                         .epilogue = &w->state_bias};
}

static void activate(kw_expression expression, float *x, int64_t n) {
    CPU_CHOOSE(cpu_activate)(expression, x, x, n);
}

/* The formulas are those of the operators' decomposition. Both use up `a`, the input's share of the gates. */
static void step_lstm(float *restrict a, const float *restrict b, float *restrict hidden, float *restrict memory,
                      int64_t n) {
    float *input = a, *forget = a + n, *fresh = a + 2 * n, *output = a + 3 * n;
    for (int64_t i = 0; i < 4 * n; i++) a[i] += b[i];
    activate(KW_EXPR_SIGMOID, input, 2 * n);
    activate(KW_EXPR_TANH, fresh, n);
    activate(KW_EXPR_SIGMOID, output, n);
    for (int64_t i = 0; i < n; i++) memory[i] = fresh[i] = forget[i] * memory[i] + input[i] * fresh[i];
    activate(KW_EXPR_TANH, fresh, n);
    for (int64_t i = 0; i < n; i++) hidden[i] = output[i] * fresh[i];
}

static void step_gru(float *restrict a, const float *restrict b, float *restrict hidden, int64_t n) {
    float *reset = a, *update = a + n, *fresh = a + 2 * n;
    for (int64_t i = 0; i < 2 * n; i++) a[i] += b[i];
    activate(KW_EXPR_SIGMOID, reset, 2 * n);
    for (int64_t i = 0; i < n; i++) fresh[i] += reset[i] * b[2 * n + i];
    activate(KW_EXPR_TANH, fresh, n);
    for (int64_t i = 0; i < n; i++) hidden[i] = fresh[i] + update[i] * (hidden[i] - fresh[i]);
}

/* An item is a sample in a direction. */
static void step_cells(void *context, int64_t begin, int64_t end) {
    const layer *l = context;
    int64_t n = l->n_units, width = l->n_gates * n;
    for (int64_t i = begin; i < end; i++) {
        int64_t direction = i / l->batch, sample = i % l->batch;
        int64_t row = (direction ? l->length - 1 - l->step : l->step) * l->batch + sample;
        const sweep *w = &l->sweeps[direction];
        float *a = w->gates + row * width, *b = w->recalled + sample * width, *hidden = w->hidden + sample * n;
        if (w->memory) step_lstm(a, b, hidden, w->memory + sample * n, n);
        if (!w->memory) step_gru(a, b, hidden, n);
        memcpy(l->output + (row * l->n_directions + direction) * n, hidden, n * sizeof *hidden);
    }
}

static float *new_floats(kw_scope *s, kw_ints sizes) {
    return kw_data(kw_tensor_new(s, kw_host_device(), KW_FLOAT32, sizes, NULL));
}

/* `params` are its two weights, and then any biases. */
static void prepare_sweep(kw_scope *s, const layer *l, kw_tensors params, sweep *w) {
    const kw_tensor *input = params.at[0], *state = params.at[1];
    cpu_matrices matrices = {1, state->sizes[0], state->sizes[1], 1};
    const kw_tensor *packed = cpu_packed_weight(s, state, &matrices, NULL);
    w->input_weights = (cpu_factor){kw_data(input), KW_FLOAT32, input->strides[1], input->strides[0]};
    if (packed) w->state_weights = cpu_packed_matrix(packed, &matrices, 0);
    w->input_bias.ending.shift = params.n > 2 ? cpu_floats(s, params.at[2]) : NULL;
    w->state_bias.ending.shift = params.n > 2 ? cpu_floats(s, params.at[3]) : NULL;
    w->gates = new_floats(s, KW_INTS(l->length, l->batch, l->n_gates, l->n_units));
    w->recalled = new_floats(s, KW_INTS(l->batch, l->n_gates, l->n_units));
}

static void run_layer(kw_scope *s, layer *l) {
    enum { UNIT_COST = 64 };
    cpu_multiply(s, l->n_directions, describe_inputs, l);
    for (l->step = 0; l->step < l->length && kw_ok(s); l->step++) {
        cpu_multiply(s, l->n_directions, describe_states, l);
        if (kw_ok(s))
            cpu_parallel_for(l->n_directions * l->batch, cpu_grain_for(l->n_units * UNIT_COST), step_cells, l);
    }
}

static bool has_sizes(const kw_tensor *t, kw_ints sizes) {
    return t->dtype == KW_FLOAT32 && t->numel > 0 && kw_same_ints(kw_sizes(t), sizes);
}

/* Whatever is unusual, or wrong, is left to the decomposition. */
static bool read_layers(const kw_call *c, layer *l) {
    const kw_tensor *x = kw_arg_tensor(c, INPUT), *hidden = kw_tensor_at(c->args[STATES], 0);
    kw_tensors params = kw_arg_tensors(c, PARAMS);
    int64_t n_states = c->n_results - 1, each = kw_arg_bool(c, HAS_BIASES) ? 4 : 2, time = kw_arg_bool(c, BATCH_FIRST);
    if (kw_tensor_count(c->args[STATES]) != n_states || x->dim != 3 || hidden->dim != 3) return false;
    *l = (layer){x->sizes[time],   x->sizes[!time], x->sizes[2],
                 hidden->sizes[2], n_states + 2,    1 + kw_arg_bool(c, BIDIRECTIONAL)};
    int64_t n_sweeps = params.n / each, width = l->n_gates * l->n_units;
    bool suits = has_sizes(x, kw_sizes(x)) && params.n % (each * l->n_directions) == 0 &&
                 n_sweeps / l->n_directions == kw_arg_int(c, N_LAYERS) &&
                 (kw_arg_float(c, DROPOUT) == 0 ||
                  (!kw_arg_bool(c, TRAIN) && kw_arg_float(c, DROPOUT) > 0 && kw_arg_float(c, DROPOUT) <= 1));
    for (int64_t i = 0; i < n_states; i++)
        suits &= has_sizes(kw_tensor_at(c->args[STATES], i), KW_INTS(n_sweeps, l->batch, l->n_units));
    for (int64_t i = 0; i < params.n; i++) {
        int64_t depth = i % each == 1                ? l->n_units
                        : i / each < l->n_directions ? l->n_inputs
                                                     : l->n_directions * l->n_units;
        suits &= has_sizes(params.at[i], i % each < 2 ? KW_INTS(width, depth) : KW_INTS(width));
    }
    return suits;
}

/* Its first two dimensions are exchanged if `is_transposed`. */
static kw_tensor *transposed_if(kw_scope *s, const kw_tensor *t, bool is_transposed) {
    int a = is_transposed, b = !is_transposed;
    if (!kw_ok(s) || !is_transposed) return (kw_tensor *)t;
    return kw_tensor_view(s, t, t->dtype, KW_INTS(t->sizes[a], t->sizes[b], t->sizes[2]),
                          KW_INTS(t->strides[a], t->strides[b], t->strides[2]).at, t->offset);
}

static void whole_sequence(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    layer l;
    if (!read_layers(c, &l)) return kw_decline(c);
    kw_tensors params = kw_arg_tensors(c, PARAMS);
    const kw_tensor *x =
        cpu_contiguous(s, transposed_if(s, kw_arg_tensor(c, INPUT), kw_arg_bool(c, BATCH_FIRST)), KW_FLOAT32);
    kw_tensor *states[2] = {0};
    for (int i = 0, n_states = c->n_results == 3 ? 2 : 1; i < n_states; i++) {
        states[i] = kw_tensor_new(s, x->device, KW_FLOAT32, kw_sizes(kw_tensor_at(c->args[STATES], i)), NULL);
        cpu_assign(s, states[i], kw_tensor_at(c->args[STATES], i));
    }
    for (int64_t sweep_number = 0, each = kw_arg_bool(c, HAS_BIASES) ? 4 : 2;
         sweep_number * each < params.n && kw_ok(s);) {
        l.input = kw_data(x);
        l.n_inputs = x->sizes[2];
        x = kw_tensor_new(s, x->device, KW_FLOAT32, KW_INTS(l.length, l.batch, l.n_directions * l.n_units), NULL);
        l.output = kw_data(x);
        kw_scope work = kw_scope_within(s);
        for (sweep *w = l.sweeps; w < l.sweeps + l.n_directions; w++, sweep_number++) {
            prepare_sweep(&work, &l, (kw_tensors){params.at + sweep_number * each, each}, w);
            w->hidden = (float *)kw_data(states[0]) + sweep_number * l.batch * l.n_units;
            w->memory = states[1] ? (float *)kw_data(states[1]) + sweep_number * l.batch * l.n_units : NULL;
        }
        run_layer(&work, &l);
        kw_scope_close(&work);
    }
    kw_return(c, transposed_if(s, x, kw_arg_bool(c, BATCH_FIRST)));
    for (int i = 0; i < c->n_results - 1; i++) kw_return(c, states[i]);
}

CPU_KERNELS({"aten::lstm.input", whole_sequence}, {"aten::gru.input", whole_sequence});
