#include "program.h"

#include "stack.h"

#include <math.h>
#include <string.h>

kw_tensors program_inputs(void) {
    kw_tensor *wide = TENSOR(KW_FLOAT32, KW_INTS(3, 4), 1, -2, 3, 4, -5, 6, 7, -8, 9, 10, -11, 12);
    kw_tensor *deep = TENSOR(KW_FLOAT32, KW_INTS(2, 3, 2), 2, 7, -1, 8, -3, 5, 4, -6, 9, 1, -7, 3);
    kw_tensor *square = TENSOR(KW_FLOAT32, KW_INTS(2, 2), 3, -1, 2, 5);
    kw_tensor *pairs = TENSOR(KW_COMPLEX64, KW_INTS(3, 2), 1, 2, -3, 1, 2, -4, 5, 3, -1, -2, 4, 6);
    return kw_outputs(s, KW_TENSORS(wide, deep, kw_t(s, square), pairs));
}

static kw_value value_of(kw_scope *scope, const argument *a, kw_tensor *const *values) {
    switch (a->kind) {
    case A_TENSOR: return kw_tensor_value(values[a->at[0]]);
    case A_TENSOR_LIST: return kw_hold(scope, kw_tensors_value(KW_TENSORS(values[a->at[0]], values[a->at[1]])));
    case AN_INT_LIST: return kw_ints_value((kw_ints){a->at, a->n});
    case A_BOOL: return kw_bool(a->at[0]);
    case A_DTYPE: return kw_dtype_value((kw_dtype)a->at[0]);
    default: return kw_int(a->at[0]);
    }
}

/* Of a list of results, the last. */
static kw_tensor *run_step(kw_scope *scope, const step *st, kw_tensor *const *values) {
    if (st->is_dropped) return values[0];
    kw_value args[MAX_ARGUMENTS];
    for (int i = 0; i < st->n_args; i++) args[i] = value_of(scope, &st->args[i], values);
    kw_values results = kw_invoke(scope, kw_find_op(scope, st->op), (kw_values){args, st->n_args}, NULL);
    int64_t n = results.n > 0 ? kw_tensor_count(results.at[0]) : 0;
    return KW_CHECK(scope, n > 0, "%s gives no tensor", st->op) ? kw_tensor_at(results.at[0], n - 1) : kw_placeholder();
}

kw_tensors run_program(kw_scope *scope, kw_tensors inputs, void *data) {
    const program *p = data;
    kw_tensor *values[N_INPUTS + MAX_STEPS];
    if (!KW_CHECK(scope, inputs.n == N_INPUTS, "the program got %" PRId64 " inputs", inputs.n)) return inputs;
    for (int i = 0; i < N_INPUTS; i++) values[i] = inputs.at[i];
    for (int i = 0; i < p->n_steps; i++) values[N_INPUTS + i] = run_step(scope, &p->steps[i], values);
    return kw_outputs(scope, (kw_tensors){values, N_INPUTS + p->n_steps});
}

static const char *argument_text(const argument *a) {
    if (a->kind == A_TENSOR) return kw_format(s, "v%" PRId64, a->at[0]);
    if (a->kind == A_TENSOR_LIST) return kw_format(s, "[v%" PRId64 ", v%" PRId64 "]", a->at[0], a->at[1]);
    return kw_value_text(s, value_of(s, a, NULL));
}

const char *program_text(const program *p) {
    const char *text = "";
    for (int i = 0; i < p->n_steps; i++) {
        const step *st = &p->steps[i];
        if (st->is_dropped) continue;
        text = kw_format(s, "%s    v%d = %s(", text, N_INPUTS + i, st->op);
        for (int j = 0; j < st->n_args; j++) {
            text = kw_format(s, "%s%s%s", text, argument_text(&st->args[j]), j + 1 < st->n_args ? ", " : ")\n");
        }
    }
    return text;
}

enum { MAX_ELEMENTS = 64, MAX_MAGNITUDE = 1000 };

static int64_t byte_of(const kw_tensor *t, int64_t element) {
    int64_t place = t->offset;
    for (int64_t d = t->dim - 1; d >= 0; element /= t->sizes[d--]) place += element % t->sizes[d] * t->strides[d];
    return place * (int64_t)kw_dtype_size(t->dtype);
}

/* How many pairs of an element of each have a byte in common. */
static int64_t count_overlaps(const kw_tensor *a, const kw_tensor *b) {
    int64_t count = 0;
    for (int64_t i = 0; a->storage == b->storage && i < a->numel * b->numel; i++) {
        int64_t gap = byte_of(b, i % b->numel) - byte_of(a, i / b->numel);
        count += gap < (int64_t)kw_dtype_size(a->dtype) && -gap < (int64_t)kw_dtype_size(b->dtype);
    }
    return count;
}

static bool writes_safely(const step *st, kw_tensor *const *values) {
    const kw_op *op = kw_find_op(s, st->op);
    if (st->is_dropped || !kw_op_schema(op)->writes) return true;
    int written = kw_op_schema(op)->args[0].written ? 0 : st->n_args - 1;
    const kw_tensor *target = values[st->args[written].at[0]];
    if (kw_op_has_tag(op, "inplace_view")) {
        for (int i = 0; i < N_INPUTS; i++) {
            if (target == values[i]) return false;
        }
        return true;
    }
    for (int i = 0; i < st->n_args; i++) {
        for (int j = 0; i != written && st->args[i].kind <= A_TENSOR_LIST && j < st->args[i].n; j++) {
            const kw_tensor *source = values[st->args[i].at[j]];
            if (source == target ? !kw_op_has_tag(op, "pointwise") : count_overlaps(source, target) > 0) return false;
        }
    }
    return count_overlaps(target, target) == target->numel;
}

/* The bits of a float show the sign of a zero, which nothing promises. */
static bool is_exact(kw_tensor *t) {
    if (t->dim > MAX_RANK || t->numel > MAX_ELEMENTS) return false;
    for (int64_t i = 0; i < t->numel; i++) {
        const char *element = (const char *)t->storage->memory + byte_of(t, i);
        if (t->dtype == KW_INT32 && (*(const int32_t *)element & INT32_MAX) == 0) return false;
        for (size_t at = 0; kw_is_inexact(t->dtype) && at < kw_dtype_size(t->dtype); at += sizeof(float)) {
            float x = *(const float *)(element + at);
            if (x != truncf(x) || fabsf(x) > MAX_MAGNITUDE) return false;
        }
    }
    return true;
}

/* An `out=` of other sizes would be resized, over whatever else lies in its storage. */
static bool runs_exactly(const program *p) {
    kw_tensor *values[N_INPUTS + MAX_STEPS];
    memcpy(values, program_inputs().at, N_INPUTS * sizeof(kw_tensor *));
    for (int i = 0; i < p->n_steps; i++) {
        const step *st = &p->steps[i];
        if (!writes_safely(st, values)) return false;
        const kw_tensor *out = strstr(st->op, "out") ? values[st->args[st->n_args - 1].at[0]] : values[0];
        const char *before = kw_tensor_text(s, out);
        values[N_INPUTS + i] = run_step(s, st, values);
        kw_resolve_neg(s, values[N_INPUTS + i]); /* A bool has no negative. */
        if (!kw_ok(s) || strcmp(before, kw_tensor_text(s, out)) != 0) return false;
        for (int j = 0; j <= N_INPUTS + i; j++) {
            if (!is_exact(values[j])) return false;
        }
    }
    return true;
}

bool is_well_defined(const program *p) {
    bool is_good = runs_exactly(p);
    if (is_good && p->is_differentiable) run_stack(s, &(stack){1, {&autograd_layer}}, p, program_inputs());
    is_good = is_good && kw_ok(s);
    kw_error_clear(s);
    return is_good;
}
