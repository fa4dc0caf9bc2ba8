/* The pointwise operators that have checks of their own, or whose arguments choose the expression. */
#include "make.h"
#include "pointwise.h"

#include <keyway/private/values.h>
#include <math.h>
#include <string.h>

static bool equals(kw_value number, double x) {
    return kw_as_float(number) == x && (number.tag != KW_TAG_COMPLEX || number.floats[1] == 0);
}

static bool is_bool(kw_value operand) {
    return operand.tag == KW_TAG_TENSOR ? operand.tensor->dtype == KW_BOOL : operand.tag == KW_TAG_BOOL;
}

static bool check_same_dtype(kw_scope *s, const kw_tensor *a, const kw_tensor *b, const char *which) {
    return KW_CHECK(s, a->dtype == b->dtype, "%s must have one dtype, not %s and %s", which, kw_dtype_name(a->dtype),
                    kw_dtype_name(b->dtype));
}

static void use_constant(const kw_call *c, pointwise_plan *plan, kw_value number) {
    plan->expression = KW_EXPR_COPY;
    pointwise_replace(c, plan, 0, number);
}

/* Whether alpha can be left out. A complex 1 cannot: multiplying by it turns an infinity's other part to NaN. */
static inline bool check_alpha(kw_scope *s, const pointwise_plan *plan) {
    const kw_value *alpha = &plan->operands[2];
    kw_kind kind = kw_dtype_kind(plan->common);
    if (alpha->tag == KW_TAG_INT) return alpha->i == 1 && kind != KW_KIND_COMPLEX;
    bool suits = (alpha->tag == KW_TAG_BOOL && kind == KW_KIND_BOOL) ||
                 (alpha->tag == KW_TAG_FLOAT && kind >= KW_KIND_FLOAT) ||
                 (alpha->tag == KW_TAG_COMPLEX && kind == KW_KIND_COMPLEX);
    return KW_CHECK(s, suits, "alpha %s is of the wrong kind for a result of dtype %s", kw_value_text(s, *alpha),
                    kw_dtype_name(plan->common)) &&
           kind != KW_KIND_COMPLEX && equals(*alpha, 1);
}

static void add(kw_call *c, pointwise_plan *plan) {
    if (check_alpha(kw_call_scope(c), plan)) {
        plan->expression = KW_EXPR_ADD;
    } else {
        aten_check_fits(kw_call_scope(c), plan->operands[2], plan->common);
    }
}

static kw_value negated(kw_scope *s, kw_value number) {
    if (number.tag != KW_TAG_COMPLEX) return number.tag == KW_TAG_FLOAT ? kw_float(-number.f) : kw_int(-number.i);
    return kw_hold(s, kw_complex_value((double[]){-number.floats[0], -number.floats[1]}));
}

static void sub(kw_call *c, pointwise_plan *plan) {
    kw_scope *s = kw_call_scope(c);
    if (is_bool(plan->operands[0]) || is_bool(plan->operands[1])) {
        kw_fail(s, KW_INVALID, "cannot subtract with a bool operand; use logical_xor or logical_not");
    } else if (check_alpha(s, plan)) {
        plan->expression = KW_EXPR_SUB;
    } else {
        pointwise_replace(c, plan, 2, negated(s, plan->operands[2]));
        aten_check_fits(s, plan->operands[2], plan->common);
    }
}

static void rsub(kw_call *c, pointwise_plan *plan) {
    pointwise_replace(c, plan, 0, c->args[1]);
    pointwise_replace(c, plan, 1, c->args[0]);
    plan->inputs.at = plan->operands;
    sub(c, plan);
}

static void divide(kw_call *c, pointwise_plan *plan) {
    if (c->n_args < 3 || c->args[2].tag != KW_TAG_STRING) return;
    const char *mode = kw_arg_string(c, 2);
    if (strcmp(mode, "trunc") == 0) {
        plan->expression = KW_EXPR_DIV_TRUNC;
    } else if (strcmp(mode, "floor") == 0) {
        plan->expression = KW_EXPR_DIV_FLOOR;
    } else {
        kw_fail(kw_call_scope(c), KW_INVALID, "rounding_mode must be None, \"trunc\" or \"floor\", not \"%s\"", mode);
    }
}

static void addcdiv(kw_call *c, pointwise_plan *plan) {
    (void)plan;
    kw_dtype a = kw_arg_tensor(c, 1)->dtype, b = kw_arg_tensor(c, 2)->dtype;
    if (kw_is_inexact(a) || kw_is_inexact(b)) return;
    kw_fail(kw_call_scope(c), KW_INVALID, "cannot divide %s by %s; use div with a rounding_mode", kw_dtype_name(a),
            kw_dtype_name(b));
}

static void lerp(kw_call *c, pointwise_plan *plan) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0), *weight = kw_tensor_at(c->args[2], 0);
    check_same_dtype(s, self, kw_arg_tensor(c, 1), "self and end");
    if (!weight) return;
    if (weight->dim > 0) check_same_dtype(s, self, weight, "self and weight");
    plan->inputs.n = 3;
    plan->common = kw_result_type(plan->inputs);
}

static void power_of_tensor(kw_call *c, pointwise_plan *plan, kw_value exponent) {
    kw_scope *s = kw_call_scope(c);
    static const struct {
        double exponent;
        kw_expression expression;
    } shortcuts[] = {{1, KW_EXPR_COPY},     {2, KW_EXPR_SQUARE},      {3, KW_EXPR_CUBE},    {0.5, KW_EXPR_SQRT},
                     {-0.5, KW_EXPR_RSQRT}, {-1, KW_EXPR_RECIPROCAL}, {-2, KW_EXPR_RSQUARE}};
    if (!KW_CHECK(s, kw_is_inexact(plan->common) || exponent.i >= 0, "cannot raise %s to the negative power %" PRId64,
                  kw_dtype_name(plan->common), exponent.i) ||
        !aten_check_fits(s, exponent, plan->common)) {
        return;
    }
    if (equals(exponent, 0)) use_constant(c, plan, kw_int(1));
    /* PyTorch takes no roots in float16, which shows at minus infinity. */
    if (plan->common == KW_FLOAT16 && fabs(kw_as_float(exponent)) == 0.5) return;
    for (int64_t i = 0; i < KW_COUNT(shortcuts); i++) {
        if (equals(exponent, shortcuts[i].exponent)) plan->expression = shortcuts[i].expression;
    }
}

static void power(kw_call *c, pointwise_plan *plan) {
    if (kw_is_number(c->args[1])) power_of_tensor(c, plan, c->args[1]);
    if (!kw_is_number(c->args[0])) return;
    plan->contiguous = true;
    if (equals(c->args[0], 1)) use_constant(c, plan, kw_int(1));
}

static void check_bound(kw_call *c, pointwise_plan *plan) {
    kw_scope *s = kw_call_scope(c);
    if (kw_is_number(plan->operands[1]) && KW_CHECK(s, plan->common != KW_BOOL, "not defined for bool")) {
        aten_check_fits(s, plan->operands[1], plan->common);
    }
}

static void clamp(kw_call *c, pointwise_plan *plan) {
    kw_scope *s = kw_call_scope(c);
    bool has_min = kw_arg_given(c, 1), has_max = kw_arg_given(c, 2);
    if (!KW_CHECK(s, has_min || has_max, "at least one of min and max must be given")) return;
    if (!has_max) plan->expression = KW_EXPR_MAXIMUM;
    if (!has_min) {
        plan->expression = KW_EXPR_MINIMUM;
        pointwise_replace(c, plan, 1, c->args[2]);
    }
    check_bound(c, plan);
    if (kw_is_number(c->args[2])) aten_check_fits(s, c->args[2], plan->common);
}

/* It is clamp, but its bounds do not promote. */
static void hardtanh(kw_call *c, pointwise_plan *plan) {
    kw_scope *s = kw_call_scope(c);
    plan->common = kw_arg_tensor(c, 0)->dtype;
    for (int i = 1; i <= 2; i++) {
        if (KW_CHECK(s, plan->common != KW_UINT8 || kw_as_float(c->args[i]) > -1, "the limit %s is negative for uint8",
                     kw_value_text(s, c->args[i]))) {
            aten_check_fits(s, c->args[i], plan->common);
        }
    }
}

static void where(kw_call *c, pointwise_plan *plan) {
    kw_dtype dtype = kw_arg_tensor(c, 0)->dtype;
    if (KW_CHECK(kw_call_scope(c), dtype == KW_BOOL || dtype == KW_UINT8, "the condition must be bool, not %s",
                 kw_dtype_name(dtype))) {
        plan->common = kw_result_type((kw_values){c->args + 1, 2});
    }
}

static void masked_fill(kw_call *c, pointwise_plan *plan) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *mask = kw_arg_tensor(c, 1), *held = kw_tensor_at(c->args[2], 0);
    if (!KW_CHECK(s, mask->dtype == KW_BOOL, "the mask must be bool, not %s", kw_dtype_name(mask->dtype)) ||
        !KW_CHECK(s, !held || held->dim == 0, "the value must be 0-dim, not %s", kw_tensor_text(s, held))) {
        return;
    }
    kw_value value = held && (held->flags & KW_IS_HOST) ? kw_load_element(s, held->dtype, kw_data(held)) : c->args[2];
    *plan = (pointwise_plan){.expression = KW_EXPR_WHERE,
                             .operands = plan->replaced,
                             .inputs = {c->args, kw_is_number(value) ? 2 : 3},
                             .common = kw_arg_tensor(c, 0)->dtype,
                             .contiguous = true,
                             .replaced = {c->args[1], value, c->args[0]}};
    if (kw_is_number(value)) aten_check_fits(s, value, plan->common);
}

static void make_complex(kw_call *c, pointwise_plan *plan) {
    kw_scope *s = kw_call_scope(c);
    kw_dtype part = plan->common;
    if (check_same_dtype(s, kw_arg_tensor(c, 0), kw_arg_tensor(c, 1), "real and imag") &&
        KW_CHECK(s, part == KW_FLOAT32 || part == KW_FLOAT64, "the parts must be float32 or float64, not %s",
                 kw_dtype_name(part))) {
        plan->common = part == KW_FLOAT32 ? KW_COMPLEX64 : KW_COMPLEX128;
    }
}

static void absolute(kw_call *c, pointwise_plan *plan) {
    if (kw_dtype_kind(plan->common) != KW_KIND_COMPLEX || !kw_op_schema(c->op)->writes) return;
    kw_fail(kw_call_scope(c), KW_INVALID, "cannot work in place on %s, as the result is real",
            kw_dtype_name(plan->common));
}

static void bitwise_not(kw_call *c, pointwise_plan *plan) {
    (void)c;
    if (plan->common == KW_BOOL) plan->expression = KW_EXPR_LOGICAL_NOT;
}

static void nan_to_num(kw_call *c, pointwise_plan *plan) {
    if (!kw_is_inexact(plan->common)) plan->expression = KW_EXPR_COPY;
    if (!kw_arg_given(c, 1)) pointwise_replace(c, plan, 1, kw_float(0));
    if (!kw_arg_given(c, 2)) pointwise_replace(c, plan, 2, kw_float(aten_largest_float(plan->common)));
    if (!kw_arg_given(c, 3)) pointwise_replace(c, plan, 3, kw_float(-aten_largest_float(plan->common)));
}

static void log_sigmoid(kw_call *c, pointwise_plan *plan) {
    (void)c;
    plan->contiguous = true;
}

/* The parameters are the bounds to clamp to. */
static void logit(kw_call *c, pointwise_plan *plan) {
    double eps = kw_arg_given(c, 1) && kw_arg_float(c, 1) >= 0 ? kw_arg_float(c, 1) : -INFINITY;
    pointwise_replace(c, plan, 1, kw_float(eps));
    pointwise_replace(c, plan, 2, kw_float(1 - eps));
}

static void gelu(kw_call *c, pointwise_plan *plan) {
    const char *approximate = kw_arg_string(c, plan->expression == KW_EXPR_GELU ? 1 : 2);
    if (strcmp(approximate, "tanh") == 0) {
        plan->expression = plan->expression == KW_EXPR_GELU ? KW_EXPR_GELU_TANH : KW_EXPR_GELU_TANH_BACKWARD;
    } else if (strcmp(approximate, "none") != 0) {
        kw_fail(kw_call_scope(c), KW_INVALID, "approximate must be \"none\" or \"tanh\", not \"%s\"", approximate);
    }
}

/* Its strides follow self, and not the gradient. */
static void threshold_backward(kw_call *c, pointwise_plan *plan) {
    kw_value reversed = kw_hold(kw_call_scope(c), kw_list_value(KW_VALUES(c->args[1], c->args[0])));
    plan->inputs = as_values(reversed);
}

static const struct {
    const char *name;
    pointwise_refinement *refine;
} specials[] = {
    {"abs", absolute},
    {"add", add},
    {"addcdiv", addcdiv},
    {"bitwise_not", bitwise_not},
    {"clamp", clamp},
    {"clamp_max", check_bound},
    {"clamp_min", check_bound},
    {"complex", make_complex},
    {"div", divide},
    {"gelu", gelu},
    {"gelu_backward", gelu},
    {"hardtanh", hardtanh},
    {"lerp", lerp},
    {"log_sigmoid", log_sigmoid},
    {"logit", logit},
    {"masked_fill", masked_fill},
    {"nan_to_num", nan_to_num},
    {"pow", power},
    {"rsub", rsub},
    {"sub", sub},
    {"threshold_backward", threshold_backward},
    {"where", where},
};

int32_t pointwise_without_alpha(pointwise_refinement *refine) {
    if (refine == add) return KW_EXPR_ADD;
    return refine == sub ? KW_EXPR_SUB : -1;
}

pointwise_refinement *pointwise_refinement_of(const char *name) {
    for (int64_t i = 0; i < KW_COUNT(specials); i++) {
        if (strcmp(specials[i].name, name) == 0) return specials[i].refine;
    }
    return NULL;
}
