/* What the passes that need examples share. They run during a rehearsal, and keep every value's example up to date. */
#pragma once

#include "graph/match.h"
#include "passes.h"

typedef struct rewriter {
    kw_scope *s;
    draft *d;
    const target *on;
    const workspace *workspace;

    /* See layouts.c. The first three are sets of values. */
    hash_map *restrided; /* Their strides may differ from those of the values that they stand for. */
    hash_map *pinned;    /* Their strides, or their sharing of memory, can be seen. */
    hash_map *permuted;  /* In the original graph, they may not be contiguous even if the inputs are. */
    hash_map *originals; /* By anchoring node: the value whose layout it restores. */
    int64_t *anchors, n_anchors;
    bool has_permuted_anchor;

    bool writes_outside; /* The graph writes to one of its inputs. */
    bool spends_weights;
} rewriter;

/* Names for patterns and for `calls`. */
#define ADD "aten::add.Tensor aten::add.Scalar"
#define MULTIPLY "aten::mul.Tensor aten::mul.Scalar"
#define DIVIDE "aten::div.Tensor aten::div.Scalar"
#define CONVOLUTIONS                                                                                                   \
    "aten::convolution aten::conv1d aten::conv2d aten::conv3d aten::conv1d.padding aten::conv2d.padding "              \
    "aten::conv3d.padding aten::conv_transpose1d aten::conv_transpose2d.input aten::conv_transpose3d.input"
#define GROUPED_PRODUCTS "aten::_grouped_mm transformers::grouped_mm_fallback"
#define RESHAPE "aten::view aten::_unsafe_view aten::reshape"

/* Looks at one node, and perhaps replaces it. It may emit calls that turn out not to fit: an error only ends its turn.
 */
typedef void node_rewrite(rewriter *r, draft_node *node);
void rewrite_each(rewriter *r, node_rewrite *rewrite);
void rewrite_each_backwards(rewriter *r, node_rewrite *rewrite);

/* Adds a call before a node, and gives its first result, which is a constant if the arguments are. */
kw_value emit(rewriter *r, draft_node *before, const char *op, kw_values args);

#define EMIT(r, before, op, ...) emit(r, before, op, KW_VALUES(__VA_ARGS__))

/* The same, with the arguments of `model` but for the first. */
kw_value emit_like(rewriter *r, draft_node *before, const draft_node *model, const char *op, kw_value first);

/* `v` itself if it has the dtype, or is None. */
kw_value emit_cast(rewriter *r, draft_node *before, kw_value v, kw_dtype dtype);

/* Has `with` stand for the first result of the node, if it has that dtype and those sizes. Returns whether it does. */
bool replace_result(rewriter *r, draft_node *node, kw_value with);

/* The same, where it is known to have the same strides too. */
bool replace_result_alike(rewriter *r, draft_node *node, kw_value with);

void mark_restrided(rewriter *r, kw_value v);

/* The example of a value, whether or not it is held. NULL unless it is a tensor. */
const kw_tensor *tensor_of(const rewriter *r, kw_value v);

/* Whether it is a tensor that is computed in float32, as the fused operators are. */
bool is_single_precision(const rewriter *r, kw_value v);

static inline bool is_last_of(const kw_tensor *t, kw_value dim) {
    return dim.tag == KW_TAG_INT && (dim.i == -1 || dim.i == t->dim - 1);
}

/* idle.c */
node_rewrite drop_identity, drop_copy, drop_unused_indices;

/* writes.c: turns x.relu_() and its like into x.relu(), where nothing else can see x. Aliases are then found again. */
void make_writes_functional(rewriter *r);

/* layouts.c: the first comes before any pass that changes strides, and the second after the last. */
void anchor_layouts(rewriter *r);
void settle_layouts(rewriter *r);
bool is_pinned(const rewriter *r, kw_value v);

/* activations.c, attention.c, products.c, groups.c and caches.c */
node_rewrite recognise_activation, fuse_attention, share_key_heads, fuse_product, hoist_above_views, fuse_elementwise;
void attach_caches(rewriter *r);

/* copies.c, experts.c, rotation.c and siblings.c */
node_rewrite pair_copies, fuse_experts, fuse_rotation, join_siblings;

/* codes.c */
node_rewrite recognise_bytes, fold_the_rest, recognise_codes, encode_cast_weight;

/* A number as a tensor. NULL if it is no constant. */
kw_tensor *constant_argument(rewriter *r, const draft_node *node, int position);

/* lowbit.c, in the order in which they run */
node_rewrite settle_sizes_of_codes, read_codes, widen_codes;

#define DEQUANTIZERS                                                                                                   \
    "quantized_decomposed::dequantize_per_tensor quantized_decomposed::dequantize_per_tensor.tensor "                  \
    "quantized_decomposed::dequantize_per_channel quantized_decomposed::dequantize_per_channel_group "                 \
    "quantized_decomposed::dequantize_per_token torchao::dequantize_affine"

/* The same as tensor_of, but NULL unless it is a constant, or a weight that has codes. */
const kw_tensor *constant_like(const rewriter *r, kw_value v);

/* norms.c */
node_rewrite recognise_norm, split_norm;

/* A value for each, along the channels. */
typedef struct affine {
    kw_value scale, shift;
} affine;

/* Whether it is a batch norm with fixed statistics, of which only the first result is used. */
bool is_fixed_norm(const draft *d, const draft_node *node);

/* What the norm does to x + bias, as x * scale + shift. `bias` may be None. */
affine norm_as_affine(rewriter *r, draft_node *norm, kw_value bias);
