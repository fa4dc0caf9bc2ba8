/* Splits the formula that follows a product. Its first steps are done in registers if they are the usual ones. */
#include "epilogue.h"

#include "stage.h"

#include <math.h>
#include <string.h>

typedef struct splitting {
    kw_scope *s;
    cpu_result *result;
    kw_formula formula;
    int32_t feature_dim;
    int64_t n_features;
    float *scale, *shift;
} splitting;

/* The stride between the rows of `t`, broadcast to the sums; or -1 if they are not evenly spaced. */
static int64_t row_stride(const splitting *p, const kw_tensor *t) {
    const kw_tensor *sums = p->result->sums;
    int64_t stride = 0, n_rows = 1;
    for (int back = 1; back <= sums->dim; back++) {
        if (sums->dim - back == p->feature_dim || cpu_size_back(sums, back) == 1) continue;
        if (n_rows == 1) stride = cpu_stride_back(t, back);
        if (cpu_stride_back(t, back) != stride * n_rows) return -1;
        n_rows *= cpu_size_back(sums, back);
    }
    return stride;
}

static cpu_plane plane_of(const splitting *p, const kw_tensor *t) {
    const kw_tensor *sums = p->result->sums;
    if (row_stride(p, t) < 0) {
        kw_tensor *spread = kw_tensor_new(p->s, t->device, t->dtype, kw_sizes(sums), sums->strides);
        cpu_assign(p->s, spread, t);
        if (!kw_ok(p->s)) return (cpu_plane){0};
        t = spread;
    }
    int64_t size = (int64_t)kw_dtype_size(t->dtype);
    return (cpu_plane){kw_data(t), cpu_stride_back(t, sums->dim - p->feature_dim) * size, row_stride(p, t) * size};
}

/* A source other than the product or a step, as float32; or else with no data. `room` holds a number. */
static cpu_matrix source_of(const splitting *p, int64_t source, float *room) {
    const cpu_epilogue *e = &p->result->epilogue;
    int64_t number = source - p->formula.n_tensors;
    if (number >= 0 && number < p->formula.numbers.n) {
        *room = (float)p->formula.numbers.at[number];
        return (cpu_matrix){room};
    }
    if (source == 0 || number >= 0 || e->operands[source].tensor->dtype != KW_FLOAT32) return (cpu_matrix){0};
    const cpu_plane *plane = &e->planes[source + 1];
    return (cpu_matrix){(float *)plane->at, plane->row_stride / (int64_t)sizeof(float),
                        plane->stride / (int64_t)sizeof(float)};
}

/* A vector of the splitting's own, which starts as a copy of `from`, or as `fill` if there is none. */
static float *own_vector(const splitting *p, float **own, const float **from, float fill) {
    if (*own) return *own;
    *own = cpu_temporary(p->s, p->n_features * sizeof(float));
    for (int64_t j = 0; *own && j < p->n_features; j++) (*own)[j] = *from ? (*from)[j] : fill;
    *from = *own;
    return *own;
}

static void combine(float *vector, kw_expression expression, cpu_matrix with, int64_t n) {
    cpu_arrays operands = {{vector, with.at}, 2, with.column == 0 ? 2 : 0};
    if (vector) cpu_loops_for(KW_FLOAT32)->run(expression, vector, &operands, n);
}

/* Factors that are joined must not overflow or vanish, where one after the other they would not. */
static bool is_moderate(cpu_matrix factor, int64_t n) {
    bool holds = true;
    for (int64_t j = 0; j < (factor.column ? n : 1); j++) holds &= fabsf(factor.at[j]) < 0x1p40F;
    return holds;
}

static bool take_affine(splitting *p, kw_expression expression, cpu_matrix with) {
    cpu_ending *e = &p->result->epilogue.ending;
    bool scales = expression == KW_EXPR_MUL || expression == KW_EXPR_DIV;
    if (!scales && expression != KW_EXPR_ADD && expression != KW_EXPR_SUB) return false;
    if (e->addend.at || with.row != 0 || with.column > 1 || with.column < 0) return false;
    const float **same = scales ? &e->scale : &e->shift;
    if (!e->shift && !*same && with.column == 1 && (expression == KW_EXPR_MUL || expression == KW_EXPR_ADD)) {
        *same = with.at;
        return true;
    }
    if (expression == KW_EXPR_DIV || (scales && !is_moderate(with, p->n_features))) return false;
    if (scales) combine(own_vector(p, &p->scale, &e->scale, 1), expression, with, p->n_features);
    if (!scales || e->shift) combine(own_vector(p, &p->shift, &e->shift, 0), expression, with, p->n_features);
    return true;
}

static bool take_clamp(splitting *p, const kw_step *step) {
    cpu_ending *e = &p->result->epilogue.ending;
    float bounds[2] = {step->expression == KW_EXPR_RELU ? 0 : -INFINITY, INFINITY};
    bool is_one_sided = step->expression == KW_EXPR_MAXIMUM || step->expression == KW_EXPR_MINIMUM;
    if (!is_one_sided && step->expression != KW_EXPR_RELU && step->expression != KW_EXPR_CLAMP) return false;
    for (int k = 1; k < 3 && step->sources[k] >= 0; k++) {
        float *bound = &bounds[step->expression == KW_EXPR_MINIMUM ? 1 : k - 1];
        if (source_of(p, step->sources[k], bound).at != bound || isnan(*bound)) return false;
    }
    e->low = bounds[0];
    e->high = bounds[1];
    return e->clamps = true;
}

/* `so_far` is the source that stands for the ending as it is. */
static bool take_step(splitting *p, const kw_step *step, int64_t so_far) {
    cpu_ending *e = &p->result->epilogue.ending;
    bool commutes = step->expression == KW_EXPR_ADD || step->expression == KW_EXPR_MUL;
    bool is_second = commutes && step->sources[1] == so_far;
    if (e->clamps || step->dtype != KW_FLOAT32 || (step->sources[0] != so_far && !is_second)) return false;
    for (const kw_step *later = step + 1; later < p->formula.steps + p->formula.n_steps; later++) {
        for (int k = 0; k < KW_MAX_OPERANDS; k++) {
            if (later->sources[k] == so_far) return false;
        }
    }
    if (take_clamp(p, step)) return true;
    float number;
    cpu_matrix with = step->sources[1] < 0 ? (cpu_matrix){0} : source_of(p, step->sources[!is_second], &number);
    if (!with.at) return false;
    if (take_affine(p, (kw_expression)step->expression, with)) return true;
    if (step->expression != KW_EXPR_ADD || e->addend.at || with.column != 1) return false;
    e->addend = with;
    return true;
}

static void split_formula(splitting *p, kw_tensors operands, const kw_tensor *out) {
    cpu_epilogue *e = &p->result->epilogue;
    const kw_formula *f = &p->formula;
    for (int64_t k = 0; k < f->n_tensors; k++) {
        e->operands[k] = kw_tensor_value(k == 0 ? p->result->sums : operands.at[k - 1]);
        e->planes[k + 1] = plane_of(p, e->operands[k].tensor);
    }
    e->planes[0] = plane_of(p, out);
    int64_t n = 0;
    while (n < f->n_steps && kw_ok(p->s) &&
           take_step(p, &f->steps[n], n == 0 ? 0 : f->n_tensors + f->numbers.n + n - 1))
        n++;
    cpu_formula_init(&e->rest, f, n);
    for (int64_t k = 1; k < f->n_tensors; k++) {
        if (!(e->rest.read >> k & 1)) e->planes[k + 1].stride = e->planes[k + 1].row_stride = 0;
    }
    e->map = cpu_formula_map(&e->rest, out, (kw_values){e->operands, f->n_tensors});
}

/* A product of 16 bits is rounded before its formula. So that is the first step, and the sources move up by one. */
static void round_first(kw_formula *f, kw_dtype dtype, kw_step room[KW_MAX_FUSED_STEPS]) {
    int64_t first_step = f->n_tensors + f->numbers.n;
    room[0] = (kw_step){KW_EXPR_COPY, dtype, {0, -1, -1, -1}};
    for (int64_t i = 0; i < f->n_steps; i++) {
        room[i + 1] = f->steps[i];
        for (int64_t *source = room[i + 1].sources; source < room[i + 1].sources + KW_MAX_OPERANDS; source++)
            *source = *source == 0 ? first_step : *source + (*source >= first_step);
    }
    f->steps = room;
    f->n_steps++;
}

void cpu_result_init(cpu_result *r, kw_call *c, int formula_at, kw_ints sizes, int32_t feature_dim) {
    kw_scope *s = kw_call_scope(c);
    int64_t strides[KW_MAX_DIMS], n_features = sizes.at[feature_dim];
    cpu_strides_around(sizes, feature_dim, strides);
    const kw_tensor *out = kw_result(c, 0);
    kw_dtype dtype = kw_arg_tensor(c, 0)->dtype;
    bool has_sizes = kw_same_ints(kw_sizes(out), sizes), may_be_direct = has_sizes && dtype == KW_FLOAT32;
    r->call = c;
    r->formula_at = formula_at;
    r->sums =
        may_be_direct ? cpu_target_with(s, out, strides) : kw_tensor_new(s, out->device, KW_FLOAT32, sizes, strides);
    r->matrix = (cpu_matrix){kw_data(r->sums), n_features, 1};
    r->epilogue.ending = (cpu_ending){.shift = cpu_floats(s, kw_arg_tensor(c, 2))};
    r->epilogue.rest.n_steps = 0;
    splitting p = {s, r, formula_at ? kw_formula_at(c->args + formula_at, 1) : (kw_formula){1}, feature_dim,
                   n_features};
    kw_step room[KW_MAX_FUSED_STEPS];
    bool narrows =
        dtype != KW_FLOAT32 && has_sizes && cpu_is_dense_around(out, feature_dim) && p.formula.n_steps < KW_COUNT(room);
    if (narrows) round_first(&p.formula, dtype, room);
    r->delivers = narrows || r->sums == out;
    if (r->delivers && p.formula.n_steps > 0 && kw_ok(s))
        split_formula(&p, formula_at ? kw_arg_tensors(c, formula_at) : (kw_tensors){0}, out);
}

void cpu_finish_block(const cpu_epilogue *e, int64_t row, int64_t column, int64_t rows, int64_t columns) {
    if (e->rest.n_steps == 0) return;
    cpu_plane planes[KW_MAX_FUSED_TENSORS + 1];
    for (int64_t k = 0; k <= e->map.operands.n; k++) {
        planes[k] = e->planes[k];
        planes[k].at += row * planes[k].row_stride + column * planes[k].stride;
    }
    cpu_map_part(&e->map, planes, rows, columns);
}

static void finish_rows(void *context, int64_t begin, int64_t end) {
    const cpu_result *r = context;
    cpu_finish_block(&r->epilogue, begin, 0, end - begin, r->matrix.row);
}

void cpu_finish_all(const cpu_result *r) {
    if (r->epilogue.rest.n_steps == 0 || !kw_ok(&r->call->scope)) return;
    cpu_parallel_for(r->sums->numel / r->matrix.row, cpu_ceil_div(r->epilogue.map.grain, r->matrix.row), finish_rows,
                     (void *)r);
}

void cpu_result_deliver(const cpu_result *r) {
    kw_call *c = r->call;
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *out = kw_result(c, 0);
    if (r->delivers) return;
    if (!r->formula_at || c->args[r->formula_at + 2].n == 0) return cpu_assign(s, out, r->sums);
    cpu_apply_formula(c, r->formula_at, cpu_with_dtype(s, r->sums, kw_arg_tensor(c, 0)->dtype), out);
}
