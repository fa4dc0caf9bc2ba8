/* Normalization of each channel, by the batch's statistics in training and otherwise by running ones. */
#include "brief.h"
#include "normalize.h"

typedef struct batch_norm {
    kw_tensor *input, *weight, *bias, *running_mean, *running_var;
    bool training;
    double momentum, eps;
    kw_dtype parameter_dtype;
    aten_extents channel_sizes; /* How a parameter broadcasts: [channels, 1, ...]. */
    aten_extents other_dims;
} batch_norm;

/* The operators take (input, weight, bias, running_mean, running_var, training, momentum, eps), but one lacks the
 * running statistics, and one lacks `training`. */
static void read_arguments(const kw_call *c, batch_norm *b) {
    *b = (batch_norm){kw_arg_tensor(c, 0), kw_arg_tensor(c, 1), kw_arg_tensor(c, 2)};
    int at = 3;
    if (c->args[at].tag != KW_TAG_BOOL) {
        b->running_mean = kw_arg_tensor(c, at++);
        b->running_var = kw_arg_tensor(c, at++);
    }
    if (c->args[at].tag == KW_TAG_BOOL) b->training = kw_arg_bool(c, at++);
    b->momentum = kw_arg_float(c, at);
    b->eps = kw_arg_float(c, at + 1);
}

static bool check_sizes(kw_scope *s, batch_norm *b) {
    const kw_tensor *x = b->input;
    if (!KW_CHECK(s, x->dim >= 2, "the input must have a batch and channels, but is %s", kw_tensor_text(s, x)))
        return false;
    const kw_tensor *const parameters[] = {b->weight, b->bias, b->running_mean, b->running_var};
    static const char *const names[] = {"weight", "bias", "running_mean", "running_var"};
    for (int i = 0; i < KW_COUNT(parameters); i++) {
        (void)KW_CHECK(s, !parameters[i] || parameters[i]->numel == x->sizes[1],
                       "%s must have an element for each channel of %s, but is %s", names[i], kw_tensor_text(s, x),
                       kw_tensor_text(s, parameters[i]));
    }
    aten_push(&b->channel_sizes, x->sizes[1]);
    for (int i = 2; i < x->dim; i++) aten_push(&b->channel_sizes, 1);
    aten_push(&b->other_dims, 0);
    aten_extend_range(&b->other_dims, 2, x->dim);
    (void)KW_CHECK(s, !b->running_mean == !b->running_var, "give both running_mean and running_var, or neither");
    return KW_CHECK(s, b->training || b->running_mean, "running_mean and running_var are needed outside training");
}

static bool read_batch_norm(kw_call *c, batch_norm *b) {
    kw_scope *s = kw_call_scope(c);
    read_arguments(c, b);
    b->parameter_dtype =
        aten_parameter_dtype(s, b->input, KW_TENSORS(b->weight, b->bias, b->running_mean, b->running_var));
    return check_sizes(s, b) && KW_CHECK(s, !b->training || b->input->numel > 0,
                                         "training needs an element, but the input is %s", kw_tensor_text(s, b->input));
}

static kw_memory_format result_format(const kw_tensor *x) {
    return kw_is_contiguous(x) ? KW_CONTIGUOUS_FORMAT : kw_suggested_format(x);
}

static kw_tensor *per_channel(kw_scope *s, const batch_norm *b, kw_tensor *t) {
    return aten_norm_operand(s, t, aten_ints(&b->channel_sizes));
}

/* Outside training the statistics are the running ones; in training they are yet to be found. */
static aten_norm view_by_channel(kw_scope *s, const batch_norm *b) {
    aten_norm n = {.x = aten_widen(s, b->input)};
    n.weight = per_channel(s, b, b->weight);
    n.bias = per_channel(s, b, b->bias);
    if (b->training) {
        n.dims = b->other_dims;
    } else {
        n.mean = per_channel(s, b, b->running_mean);
        n.rstd = aten_rstd(s, per_channel(s, b, b->running_var), b->eps);
    }
    return n;
}

/* Returns y, and the mean and rstd of the batch, which are empty outside training. */
static aten_norm return_normalized(kw_call *c, const batch_norm *b) {
    kw_scope *s = kw_call_scope(c);
    aten_norm n = view_by_channel(s, b);
    if (b->training) aten_measure(s, &n, b->eps);
    /* PyTorch maps a constant channel to the bias even without an eps. */
    if (b->training && b->eps == 0)
        n.rstd = kw_masked_fill(s, n.rstd, kw_eq_scalar(s, n.variance, kw_int(0)), kw_int(0));
    kw_return(c, aten_finish(s, aten_normalize(s, &n), b->input->dtype, result_format(b->input)));
    kw_tensor *const statistics[] = {n.mean, n.rstd};
    for (int i = 0; i < KW_COUNT(statistics); i++) {
        kw_tensor *flat = b->training ? kw_flatten(s, statistics[i]) : kw_new_empty(s, b->input, KW_INTS(0));
        kw_return(c, aten_cast(s, flat, b->parameter_dtype));
    }
    return n;
}

/* (1 - momentum) running + momentum correction measured */
static kw_tensor *blend(kw_scope *s, const batch_norm *b, kw_tensor *running, kw_tensor *measured, double correction) {
    kw_tensor *kept = kw_mul_scalar(s, aten_widen(s, running), kw_float(1 - b->momentum));
    kw_tensor *observed = kw_reshape(s, kw_detach(s, measured), kw_sizes(running));
    return aten_cast(s, kw_add_ex(s, kept, observed, kw_float(b->momentum * correction)), running->dtype);
}

/* The running statistics after this batch. The running variance is the unbiased one. */
static kw_tuple next_statistics(kw_scope *s, const batch_norm *b, const aten_norm *n) {
    double count = (double)b->input->numel / (double)b->input->sizes[1];
    kw_tuple next = {{blend(s, b, b->running_mean, n->mean, 1)}};
    next.at[1] = blend(s, b, b->running_var, n->variance, count / (count - 1));
    return next;
}

static void native_batch_norm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    batch_norm b;
    if (!read_batch_norm(c, &b)) return;
    const kw_tensor *x = b.input;
    if (c->shape_only) {
        kw_return(c, aten_empty(s, x, x->dtype, kw_sizes(x), result_format(x)));
        kw_ints sizes = KW_INTS(b.training ? x->sizes[1] : 0);
        for (int i = 0; i < 2; i++) kw_return(c, aten_empty(s, x, b.parameter_dtype, sizes, KW_CONTIGUOUS_FORMAT));
        return;
    }
    aten_norm n = return_normalized(c, &b);
    if (!b.training || !b.running_mean) return;
    kw_tuple next = next_statistics(s, &b, &n);
    kw_copy_(s, b.running_mean, next.at[0]);
    kw_copy_(s, b.running_var, next.at[1]);
}

/* Returns the next running statistics instead of writing them. */
static void functional_batch_norm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    batch_norm b;
    if (!read_batch_norm(c, &b)) return;
    aten_norm n = return_normalized(c, &b);
    kw_tuple next = b.training ? next_statistics(s, &b, &n) : (kw_tuple){{b.running_mean, b.running_var}};
    for (int i = 0; i < 2; i++) kw_return(c, b.training ? next.at[i] : kw_clone(s, next.at[i]));
}

static void batch_norm_of_any_size(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    batch_norm b;
    read_arguments(c, &b);
    if (b.input->numel > 0) {
        kw_tuple results = kw_native_batch_norm(s, b.input, b.weight, b.bias, b.running_mean, b.running_var, b.training,
                                                b.momentum, b.eps);
        kw_return(c, results.at[0]);
        return;
    }
    /* An empty result still depends on the parameters, so that they get gradients. */
    kw_tensor *y = kw_clone(s, b.input);
    if (b.weight && b.weight->numel > 0) y = kw_mul(s, y, kw_select(s, b.weight, 0, 0));
    if (b.bias && b.bias->numel > 0) y = kw_add(s, y, kw_select(s, b.bias, 0, 0));
    kw_return(c, y);
}

static void native_batch_norm_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *grad = kw_arg_tensor(c, 0);
    kw_tensor *x = kw_arg_tensor(c, 1);
    batch_norm b = {x,
                    kw_arg_tensor(c, 2),
                    NULL,
                    kw_arg_tensor(c, 3),
                    kw_arg_tensor(c, 4),
                    kw_arg_bool(c, 7),
                    .eps = kw_arg_float(c, 8)};
    kw_tensor *mean = b.training ? kw_arg_tensor(c, 5) : b.running_mean;
    kw_tensor *spread = b.training ? kw_arg_tensor(c, 6) : b.running_var;
    kw_dtype dtype = aten_parameter_dtype(s, x, KW_TENSORS(b.weight, mean, spread));
    aten_expect_sizes(s, grad, "grad_out", kw_sizes(x));
    aten_expect_dtype(s, grad, "grad_out", x->dtype);
    if (!check_sizes(s, &b) || !KW_CHECK(s, mean && spread, "save_mean and save_invstd are needed in training")) return;
    (void)KW_CHECK(s, mean->numel == x->sizes[1] && spread->numel == mean->numel,
                   "there must be a statistic for each channel");
    aten_norm n = c->shape_only ? (aten_norm){0} : view_by_channel(s, &b);
    if (b.training && !c->shape_only) {
        n.mean = per_channel(s, &b, mean);
        n.rstd = per_channel(s, &b, spread);
    }
    aten_norm_gradients results = {kw_arg_ints(c, 9),       x, result_format(x), dtype, KW_INTS(x->sizes[1]),
                                   aten_ints(&b.other_dims)};
    aten_return_norm_gradients(c, &n, grad, &results);
}

static kw_tensor *for_each_sample(kw_scope *s, kw_tensor *t, int64_t batch) {
    return t ? kw_repeat(s, t, KW_INTS(batch)) : NULL;
}

/* Batch norm of one sample that has the channels of all. The running statistics become the samples' average. */
static void instance_norm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    batch_norm b;
    read_arguments(c, &b);
    if (!check_sizes(s, &b)) return;
    kw_tensor *x = b.input;
    int64_t batch = x->sizes[0];
    kw_tensor *const shared[] = {b.weight, b.bias, b.running_mean, b.running_var};
    kw_tensor *own[KW_COUNT(shared)];
    for (int i = 0; i < KW_COUNT(shared); i++) own[i] = for_each_sample(s, shared[i], batch);
    aten_extents sizes;
    aten_join(&sizes, KW_INTS(1, batch * x->sizes[1]), aten_last_sizes(x, x->dim - 2));
    kw_tensor *sample = kw_view(s, kw_contiguous(s, x), aten_ints(&sizes));
    kw_tensor *y =
        kw_batch_norm(s, sample, own[0], own[1], own[2], own[3], b.training, b.momentum, b.eps, kw_arg_bool(c, 8));
    for (int i = 2; i < KW_COUNT(shared) && b.training && b.running_mean; i++) {
        kw_tensor *by_sample = kw_view(s, own[i], KW_INTS(batch, x->sizes[1]));
        kw_copy_(s, shared[i], kw_mean_dim(s, by_sample, KW_INTS(0)));
    }
    kw_return(c, kw_view(s, y, kw_sizes(x)));
}

/* These have a fourth result, or a last argument, for cuDNN's use. */
static void with_reserve(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tuple results = kw_native_batch_norm(s, ARG(0), ARG(1), ARG(2), ARG(3), ARG(4), kw_op_schema(c->op)->writes,
                                            kw_arg_float(c, 5), kw_arg_float(c, 6));
    results.at[3] = aten_constant(s, ARG(0), KW_UINT8, KW_INTS(0), kw_int(0));
    aten_return_all(c, results);
}

static void backward_with_reserve(kw_call *c) {
    aten_return_all(c, kw_native_batch_norm_backward(kw_call_scope(c), ARG(0), ARG(1), ARG(2), ARG(3), ARG(4), ARG(5),
                                                     ARG(6), kw_arg_bool(c, 7), kw_arg_float(c, 8), kw_arg_ints(c, 9)));
}

ATEN_RULES(DECOMPOSED("_batch_norm_no_update", with_reserve), DECOMPOSED("_batch_norm_with_update", with_reserve),
           DECOMPOSED("batch_norm_backward", backward_with_reserve),
           SHAPED_AND_PLANNED("native_batch_norm", native_batch_norm),
           SHAPED_AND_PLANNED("_native_batch_norm_legit", native_batch_norm),
           SHAPED("_native_batch_norm_legit.no_stats", native_batch_norm),
           SHAPED("_native_batch_norm_legit_no_training", native_batch_norm),
           DECOMPOSED("_native_batch_norm_legit_functional", functional_batch_norm),
           DECOMPOSED("batch_norm", batch_norm_of_any_size),
           SHAPED_AND_PLANNED("native_batch_norm_backward", native_batch_norm_backward),
           DECOMPOSED("instance_norm", instance_norm));
