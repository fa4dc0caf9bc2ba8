/* The kernels of MkldnnCPU. Each sees the memory of its mkldnn arguments as dense tensors, with no copy. */
#include "mkldnn.h"

#include <keyway/shapes.h>
#include <string.h>

static kw_key mkldnn_cpu;

static bool can_hold(kw_dtype dtype) {
    return dtype == KW_FLOAT32 || dtype == KW_BFLOAT16 || dtype == KW_FLOAT16 || dtype == KW_INT8 || dtype == KW_UINT8;
}

/* No other dense tensor may share the memory of `t`. */
static kw_tensor *conceal(kw_scope *s, const kw_tensor *t) {
    (void)KW_CHECK(s, can_hold(t->dtype),
                   "an mkldnn tensor holds float32, bfloat16, float16, int8 or uint8, not %s; use a dense one",
                   kw_dtype_name(t->dtype));
    (void)KW_CHECK(s, t->flags & KW_IS_HOST, "an mkldnn tensor cannot be on %s; convert it with to_dense first",
                   kw_device_text(s, t->device));
    return kw_tensor_shell(s, &(kw_shell){sizeof(kw_shell), mkldnn_cpu, t->device, t->dtype, KW_MKLDNN, kw_sizes(t),
                                          t->strides, t->offset, t->storage});
}

static kw_tensor *reveal(kw_scope *s, kw_tensor *t, void *unused) {
    (void)unused;
    return t->layout == KW_MKLDNN ? kw_tensor_on(s, t->storage, t->dtype, kw_sizes(t), t->strides, t->offset) : t;
}

static kw_tensor *copy_as(kw_scope *s, kw_tensor *t, kw_dtype dtype, kw_memory_format format) {
    kw_below_inplace_or_view(s);
    return kw__to_copy_ex(s, t, dtype, KW_NO_LAYOUT, KW_NO_DEVICE, kw_none(), false, format);
}

static void to_mkldnn(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const char *failure = onednn_open();
    if (failure) return kw_fail(s, KW_UNSUPPORTED, "it needs oneDNN (%s); install it, or set mkldnn.library", failure);
    kw_tensor *t = kw_arg_tensor(c, 0);
    if (!KW_CHECK(s, can_hold(t->dtype), "it takes float32, bfloat16, float16, int8 or uint8, not %s",
                  kw_tensor_text(s, t)))
        return;
    kw_memory_format format = t->dim == 4 ? KW_CHANNELS_LAST : t->dim == 5 ? KW_CHANNELS_LAST_3D : KW_CONTIGUOUS_FORMAT;
    kw_tensor *copy = copy_as(s, t, kw_arg_dtype(c, 1), format);
    if (kw_ok(s)) reset_packing(s, copy->storage);
    kw_return(c, conceal(s, copy));
}

static void refuse_conversion(kw_call *c) {
    kw_fail(kw_call_scope(c), KW_UNSUPPORTED, "it takes a dense tensor on the CPU, not one with the key %s",
            kw_key_name(kw_call_key(c)));
}

static void to_dense(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_return(c, copy_as(s, reveal(s, kw_arg_tensor(c, 0), NULL), kw_arg_dtype(c, 1), KW_CONTIGUOUS_FORMAT));
}

static void refuse(kw_call *c) {
    kw_fail(kw_call_scope(c), KW_UNSUPPORTED, "it has no kernel for MkldnnCPU; convert the tensor with to_dense first");
}

typedef struct row {
    const char *op;
    onednn_kernel *attempt; /* Without one, or if it declines, the CPU's kernel runs. */
    bool gives_dense;       /* Otherwise the first result is an mkldnn tensor. */
} row;

static void compute(kw_call *c, const row *r, const kw_value *revealed) {
    const kw_value *given = c->args;
    c->args = revealed;
    bool is_done = r->attempt && r->attempt(c);
    c->args = given;
    if (!is_done) kw_dispatch(kw_call_scope(c), c->op, revealed, c->n_args, c->results, c->n_results);
    c->n_returned = c->n_results;
}

/* An out= argument may have been resized, and any packed copy is stale. */
static void note_write(kw_scope *s, kw_tensor *t, const kw_tensor *revealed) {
    if (!t || t->layout != KW_MKLDNN) return;
    if (!kw_same_ints(kw_sizes(t), kw_sizes(revealed))) kw_tensor_rebind(s, t, conceal(s, revealed));
    if (keeps_packing(t->storage)) reset_packing(s, t->storage);
}

/* The caller's argument that `result` stands for, or NULL if it is a new tensor. */
static kw_tensor *argument_behind(const kw_call *c, const kw_value *revealed, const kw_tensor *result) {
    for (int i = 0; i < c->n_args; i++) {
        if (revealed[i].tag == KW_TAG_TENSOR && revealed[i].tensor == result) return kw_arg_tensor(c, i);
    }
    return NULL;
}

static void run_row(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const row *r = c->data;
    kw_below_inplace_or_view(s);
    kw_value revealed[KW_MAX_ARGS];
    bool gives_dense = r->gives_dense;
    for (int i = 0; i < c->n_args; i++) {
        revealed[i] = kw_map_tensors(s, c->args[i], reveal, NULL);
        if (revealed[i].tag != KW_TAG_LAYOUT) continue;
        gives_dense = kw_arg_layout(c, i) != KW_MKLDNN;
        if (!gives_dense) revealed[i] = kw_none(); /* Or the call would come back here. */
    }
    if (kw_ok(s)) compute(c, r, revealed);
    const kw_schema *schema = kw_op_schema(c->op);
    for (int i = 0; i < c->n_args && kw_ok(s); i++) {
        for (int64_t j = 0; schema->args[i].written && j < kw_tensor_count(c->args[i]); j++) {
            note_write(s, kw_tensor_at(c->args[i], j), kw_tensor_at(revealed[i], j));
        }
    }
    for (int i = 0; i < c->n_results && kw_ok(s); i++) {
        if (c->results[i].tag != KW_TAG_TENSOR) continue;
        kw_tensor *t = kw_result(c, i), *argument = argument_behind(c, revealed, t);
        bool stays_dense = gives_dense || i > 0 || t->dtype == KW_BOOL;
        c->results[i] = kw_tensor_value(argument ?: stays_dense ? t : conceal(s, t));
    }
}

/* Training writes to the running statistics, though this schema does not say so. */
static bool try_native_batch_norm(kw_call *c) {
    for (int i = 3; i <= 4 && kw_arg_bool(c, 5); i++) {
        const kw_tensor *statistic = kw_arg_tensor(c, i);
        if (statistic && keeps_packing(statistic->storage)) reset_packing(kw_call_scope(c), statistic->storage);
    }
    return try_batch_norm(c);
}

/* Max pooling is the CPU's, as oneDNN's gives no indices and skips NaNs. */
static const row rows[] = {
    {"aten::convolution", try_convolution},
    {"aten::mm", try_mm},
    {"aten::bmm", try_mm},
    {"aten::addmm", try_addmm},
    {"aten::avg_pool2d", try_avg_pool2d},
    {"aten::avg_pool3d", try_avg_pool3d},
    {"aten::native_batch_norm", try_native_batch_norm},
    {"aten::_native_batch_norm_legit", try_batch_norm},
    {"aten::_native_batch_norm_legit_no_training", try_batch_norm},
    {"aten::_native_batch_norm_legit.no_stats"},
    {"aten::max_pool2d_with_indices"},
    {"aten::max_pool3d_with_indices"},
    {"aten::_adaptive_avg_pool2d"},
    {"aten::_adaptive_avg_pool3d"},
    {"aten::mean.dim"},
    {"aten::_softmax"},
    {"aten::constant_pad_nd"},
    {"aten::_unsafe_view"},
    {"aten::_to_copy"},
    {"aten::clone"},
    {"aten::copy_"},
    {"aten::zero_"},
    {"aten::empty_like"},
    {"aten::zeros_like"},
};

static kw_choice choose(const kw_op *op, kw_key key, const void *data) {
    (void)key, (void)data;
    static const row pointwise = {0}, gradient = {.gives_dense = true};
    const kw_rules *rules = kw_op_rules(op);
    if (rules && kw_op_schema(op)->is_view) return (kw_choice){kw_lower, NULL, "metadata"};
    if (strstr(kw_op_name(op), "_backward")) return (kw_choice){run_row, &gradient, "on its memory"};
    if (kw_op_has_tag(op, "pointwise")) return (kw_choice){run_row, &pointwise, "on its memory"};
    return (kw_choice){refuse, NULL, "refused"};
}

void register_layout(kw_scope *s) {
    kw_claim_layer(s, "Mkldnn", NULL);
    mkldnn_cpu = kw_find_key(s, "MkldnnCPU");
    kw_register(s, &(kw_kernel_spec){.key = mkldnn_cpu, .choose = choose});
    for (const row *r = rows; r < rows + KW_COUNT(rows); r++) {
        kw_register(s, &(kw_kernel_spec){.op = r->op, .key = mkldnn_cpu, .kernel = run_row, .data = r});
    }
    kw_register_kernel(s, "aten::to_dense", mkldnn_cpu, to_dense);
    kw_register_kernel(s, "aten::to_mkldnn", kw_find_key(s, "CPU"), to_mkldnn);
    kw_register_kernel(s, "aten::to_mkldnn", kw_find_key(s, "CompositeExplicitAutograd"), refuse_conversion);
}
