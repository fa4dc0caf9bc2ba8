/* What nn.MultiheadAttention and nn.TransformerEncoderLayer call for inference. */
#include "brief.h"

enum { KEY_PADDING_MASK = 1 };

static kw_tensor *named(const kw_call *c, const char *name) {
    return kw_tensor_at(aten_arg(c, name), 0);
}

/* Where to attend: [batch, heads, queries, keys], or what broadcasts to that. */
static kw_tensor *visible_keys(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *hidden = named(c, "mask");
    if (hidden && aten_arg(c, "mask_type").i == KEY_PADDING_MASK)
        hidden = kw_unsqueeze(s, kw_unsqueeze(s, hidden, 1), 1);
    return hidden ? kw_logical_not(s, hidden) : NULL;
}

/* `inputs` are the query, the key and the value. The weights of attention are made only if they are asked for. */
static kw_tensor *attend(kw_call *c, kw_tensors inputs, int64_t n_heads, kw_tensor **weights) {
    kw_scope *s = kw_call_scope(c);
    int64_t width = aten_arg(c, "embed_dim").i;
    kw_tensor *heads[3], *visible = visible_keys(c), *mixed;
    for (int i = 0; i < 3; i++) {
        aten_expect_rank(s, inputs.at[i], "each input", 3, 3);
        kw_tensor *mapped = kw_linear_ex(s, inputs.at[i], kw_narrow(s, named(c, "qkv_weight"), 0, i * width, width),
                                         kw_narrow(s, named(c, "qkv_bias"), 0, i * width, width));
        heads[i] = kw_transpose(s, kw_unflatten(s, mapped, 2, KW_INTS(n_heads, -1)), 1, 2);
    }
    if (weights) {
        kw_tensor *scores =
            scaled(s, kw_matmul(s, heads[0], kw_mt(s, heads[1])), 1 / sqrt((double)kw_size(s, heads[0], -1)));
        *weights = kw_softmax(s, visible ? kw_where_scalarother(s, visible, scores, kw_float(-INFINITY)) : scores, -1);
        mixed = kw_matmul(s, *weights, heads[2]);
    } else {
        mixed =
            kw_scaled_dot_product_attention_ex(s, heads[0], heads[1], heads[2], visible, 0, false, kw_none(), false);
    }
    return kw_linear_ex(s, kw_flatten_ex(s, kw_transpose(s, mixed, 1, 2), 2, 3), named(c, "proj_weight"),
                        named(c, "proj_bias"));
}

static void multi_head_attention(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *weights = NULL;
    kw_return(c, attend(c, KW_TENSORS(ARG(0), ARG(1), ARG(2)), aten_arg(c, "num_head").i,
                        aten_arg(c, "need_weights").i ? &weights : NULL));
    kw_return(c, weights && aten_arg(c, "average_attn_weights").i ? kw_mean_dim(s, weights, KW_INTS(1)) : weights);
}

/* The layer's two halves, each with its norm before it or after. */
static void encoder_layer(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = ARG(0);
    kw_ints width = KW_INTS(aten_arg(c, "embed_dim").i);
    double eps = kw_as_float(aten_arg(c, "eps"));
    bool norms_first = aten_arg(c, "norm_first").i;
    for (int half = 0; half < 2; half++) {
        kw_tensor *scale = named(c, half ? "norm_weight_2" : "norm_weight_1"),
                  *shift = named(c, half ? "norm_bias_2" : "norm_bias_1");
        kw_tensor *y = norms_first ? kw_native_layer_norm(s, x, width, scale, shift, eps).at[0] : x;
        if (half == 0) {
            y = attend(c, KW_TENSORS(y, y, y), aten_arg(c, "num_heads").i, NULL);
        } else {
            y = kw_linear_ex(s, y, named(c, "ffn_weight_1"), named(c, "ffn_bias_1"));
            y = kw_linear_ex(s, aten_arg(c, "use_gelu").i ? kw_gelu(s, y) : kw_relu(s, y), named(c, "ffn_weight_2"),
                             named(c, "ffn_bias_2"));
        }
        x = kw_add(s, x, y);
        if (!norms_first) x = kw_native_layer_norm(s, x, width, scale, shift, eps).at[0];
    }
    kw_return(c, x);
}

ATEN_RULES(DECOMPOSED("_native_multi_head_attention", multi_head_attention),
           DECOMPOSED("_transformer_encoder_layer_fwd", encoder_layer));
