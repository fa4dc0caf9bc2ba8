/* SGD and AdamW, in dispatched operators, so that they run on any device. */
#include "training.h"

#include <keyway/autograd.h>
#include <keyway/inspect.h>
#include <keyway/keyway.h>
#include <keyway/private/sized.h>
#include <math.h>

static void destroy_optimizer(kw_object *object) {
    kw_optimizer *optimizer = (kw_optimizer *)object;
    for (trained *t = optimizer->at; t < optimizer->at + optimizer->n; t++) {
        kw_release(t->parameter);
        kw_release(t->mean);
        kw_release(t->mean_square);
    }
}

static const kw_type optimizer_type = {"Optimizer", destroy_optimizer};

static kw_tensor *zeros_at_first(kw_scope *s, kw_tensor **average, kw_tensor *parameter) {
    if (*average) return *average;
    kw_tensor *zeros = kw_zeros_like(s, parameter);
    if (kw_ok(s)) *average = kw_retain(zeros);
    return zeros;
}

/* v = momentum v + g + decay p;  p -= lr v. */
static void sgd_update(kw_scope *s, const kw_adamw_options *settings, trained *t, kw_tensor *grad) {
    if (settings->weight_decay != 0) grad = kw_add_ex(s, grad, t->parameter, kw_float(settings->weight_decay));
    if (settings->beta1 != 0) {
        kw_tensor *velocity = zeros_at_first(s, &t->mean, t->parameter);
        grad = kw_add_(s, kw_mul_(s, velocity, kw_scalar(s, settings->beta1)), grad);
    }
    kw_add__ex(s, t->parameter, grad, kw_float(-settings->lr));
}

static kw_tensor *as_real(kw_scope *s, kw_tensor *t) {
    return kw_dtype_kind(t->dtype) == KW_KIND_COMPLEX ? kw_view_as_real(s, kw_resolve_conj(s, t)) : t;
}

typedef struct adamw_operands {
    kw_tensor *p, *g, *m, *v;
} adamw_operands;

/* p = (1 - lr decay) p - lr (m / c1) / (sqrt(v / c2) + eps), where m and v are running means of g and its square, and
 * c = 1 - beta^steps undoes their start at 0. Moving sqrt(c2) into the numbers saves a pass over the tensors. */
static void adamw_formula(kw_scope *s, const kw_adamw_options *settings, int64_t n_steps, adamw_operands of) {
    double c1 = 1 - pow(settings->beta1, (double)n_steps);
    double root_c2 = sqrt(1 - pow(settings->beta2, (double)n_steps));

    kw_lerp_(s, of.m, of.g, kw_float(1 - settings->beta1));
    kw_mul_(s, of.v, kw_scalar(s, settings->beta2));
    kw_addcmul__ex(s, of.v, of.g, of.g, kw_float(1 - settings->beta2));
    kw_tensor *spread = kw_sqrt(s, of.v);
    kw_add_(s, spread, kw_scalar(s, settings->eps * root_c2));
    if (settings->weight_decay != 0) kw_mul_(s, of.p, kw_scalar(s, 1 - settings->lr * settings->weight_decay));
    kw_addcdiv__ex(s, of.p, of.m, spread, kw_float(-settings->lr * root_c2 / c1));
}

/* The operands of a piece this long stay in a CPU's cache from the formula's first pass to its last. */
enum { PIECE_ELEMENTS = 256 << 10 };

/* Other devices pay more for each call than the cache saves, and a subclass may have no views. */
static bool gains_from_pieces(kw_scope *s, const kw_tensor *t) {
    if (t->numel <= PIECE_ELEMENTS || !kw_is_contiguous(t)) return false;
    const kw_key_info *host = kw_describe_key(s, kw_host_device().key);
    return host && t->keys == host->tensor_keys;
}

static kw_tensor *piece_at(kw_scope *s, kw_tensor *t, int64_t start) {
    return kw_slice_ex(s, kw_flatten(s, t), 0, kw_int(start), kw_int(start + PIECE_ELEMENTS), 1);
}

static void adamw_update(kw_scope *s, const kw_adamw_options *settings, trained *t, kw_tensor *grad) {
    kw_tensor *p = as_real(s, t->parameter), *g = as_real(s, grad);
    kw_tensor *m = zeros_at_first(s, &t->mean, p);
    kw_tensor *v = zeros_at_first(s, &t->mean_square, p);
    t->n_steps++;
    if (!gains_from_pieces(s, p) || !gains_from_pieces(s, g) || !gains_from_pieces(s, m)) {
        adamw_formula(s, settings, t->n_steps, (adamw_operands){p, g, m, v});
        return;
    }
    kw_scope turn = kw_scope_within(s);
    for (int64_t at = 0; at < p->numel && kw_ok(&turn); at += PIECE_ELEMENTS) {
        adamw_operands piece = {piece_at(&turn, p, at), piece_at(&turn, g, at), piece_at(&turn, m, at),
                                piece_at(&turn, v, at)};
        adamw_formula(&turn, settings, t->n_steps, piece);
        kw_scope_reset(&turn);
    }
    kw_scope_close(&turn);
}

static bool check_setting(kw_scope *s, const char *name, double value, double limit) {
    return KW_CHECK(s, value >= 0 && value < limit, "%s must be at least 0 and less than %g, not %g", name, limit,
                    value);
}

static kw_optimizer *optimizer_new(kw_scope *s, kw_tensors parameters, update_rule *update, kw_adamw_options settings) {
    check_setting(s, "lr", settings.lr, INFINITY);
    check_setting(s, "weight_decay", settings.weight_decay, INFINITY);
    (void)KW_CHECK(s, parameters.n > 0, "an optimizer needs at least one parameter");
    for (int64_t i = 0; i < parameters.n; i++) {
        (void)KW_CHECK(s, parameters.at[i] && !kw_grad_fn_name(s, parameters.at[i]),
                       "parameter %" PRId64 " is not a leaf tensor, so it cannot be optimized", i);
    }
    kw_optimizer *optimizer = kw_object_new(s, &optimizer_type, sizeof *optimizer + parameters.n * sizeof(trained));
    if (!optimizer) return NULL;
    optimizer->update = update;
    optimizer->settings = settings;
    optimizer->n = parameters.n;
    for (int64_t i = 0; i < parameters.n; i++) optimizer->at[i].parameter = kw_retain(parameters.at[i]);
    return optimizer;
}

kw_optimizer *sgd_new(kw_scope *s, kw_tensors parameters, const kw_sgd_options *given) {
    if (!KW_CHECK(s, given, "SGD needs options")) return NULL;
    kw_sgd_options options;
    READ_SIZED(options, given, weight_decay);
    check_setting(s, "momentum", options.momentum, INFINITY);
    kw_adamw_options settings = {.lr = options.lr, .beta1 = options.momentum, .weight_decay = options.weight_decay};
    return optimizer_new(s, parameters, sgd_update, settings);
}

kw_optimizer *adamw_new(kw_scope *s, kw_tensors parameters, const kw_adamw_options *given) {
    if (!KW_CHECK(s, given, "AdamW needs options")) return NULL;
    kw_adamw_options options;
    READ_SIZED(options, given, weight_decay);
    check_setting(s, "beta1", options.beta1, 1);
    check_setting(s, "beta2", options.beta2, 1);
    check_setting(s, "eps", options.eps, INFINITY);
    (void)KW_CHECK(s, options.eps != 0, "with an eps of 0, a gradient of 0 gives NaN; start from kw_adamw_defaults");
    return optimizer_new(s, parameters, adamw_update, options);
}

void optimizer_set_lr(kw_scope *s, kw_optimizer *optimizer, double lr) {
    if (KW_CHECK(s, optimizer, "there is no optimizer") && check_setting(s, "lr", lr, INFINITY)) {
        optimizer->settings.lr = lr;
    }
}

void optimizer_step(kw_scope *s, kw_optimizer *optimizer) {
    if (!KW_CHECK(s, optimizer, "there is no optimizer")) return;
    kw_scope turn = kw_scope_within(s);
    for (trained *t = optimizer->at; t < optimizer->at + optimizer->n && kw_ok(&turn); t++) {
        kw_set_grad_enabled(&turn, false);
        kw_tensor *grad = kw_tensor_grad(&turn, t->parameter);
        if (grad) optimizer->update(&turn, &optimizer->settings, t, grad);
        kw_set_tensor_grad(&turn, t->parameter, NULL);
        kw_scope_reset(&turn);
    }
    kw_scope_close(&turn);
}
