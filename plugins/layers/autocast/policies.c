/* PyTorch 2.14's policies for the operators that the plugin "aten" defines. */
#include "policies.h"

#include <keyway/private/words.h>
#include <string.h>

#define KEEP KW_AUTOCAST_KEEP
#define LOWER KW_AUTOCAST_LOWER
#define FLOAT32 KW_AUTOCAST_FLOAT32
#define PROMOTE KW_AUTOCAST_PROMOTE
#define ARGUMENT KW_AUTOCAST_DTYPE_ARGUMENT

/* The columns are CPU, CUDA and MPS. nll_loss_nd stands for nll_loss and nll_loss2d, which PyTorch makes it of. */
static const struct group {
    policies policies;
    const char *ops;
} groups[] = {
    {{{LOWER, LOWER, LOWER}},
     "addmm baddbmm bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d.input linear matmul mm prelu "
     "scaled_dot_product_attention"},
    {{{LOWER, LOWER, FLOAT32}}, "conv_transpose3d.input"},
    {{{LOWER, KEEP, KEEP}}, "conv1d.padding conv2d.padding conv3d.padding"},
    {{{KEEP, LOWER, LOWER}}, "convolution einsum mv"},

    {{{FLOAT32, FLOAT32, FLOAT32}},
     "binary_cross_entropy_with_logits cdist huber_loss l1_loss mse_loss nll_loss_nd smooth_l1_loss"},
    {{{FLOAT32, KEEP, KEEP}},
     "adaptive_avg_pool3d avg_pool3d cross_entropy_loss grid_sampler_2d max_pool3d reflection_pad1d reflection_pad2d "
     "replication_pad1d replication_pad2d replication_pad3d view_as_complex"},
    {{{KEEP, FLOAT32, FLOAT32}},
     "acos asin cosh cosine_similarity exp expm1 group_norm layer_norm log log10 log1p log2 logsumexp "
     "native_layer_norm pow.Scalar pow.Tensor_Scalar pow.Tensor_Tensor reciprocal rsqrt sinh softplus tan"},
    {{{KEEP, FLOAT32, KEEP}},
     "norm.ScalarOpt_dim rms_norm upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d "
     "upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d _upsample_nearest_exact2d "
     "_upsample_nearest_exact3d upsample_trilinear3d"},
    {{{KEEP, KEEP, FLOAT32}}, "batch_norm"},

    {{{FLOAT32, ARGUMENT, FLOAT32}}, "prod prod.dim_int"},
    {{{KEEP, ARGUMENT, FLOAT32}}, "cumprod cumsum linalg_vector_norm log_softmax.int softmax.int sum sum.dim_IntList"},

    {{{PROMOTE, KEEP, KEEP}}, "cat index_copy stack"},
    {{{KEEP, PROMOTE, PROMOTE}}, "addcdiv addcmul atan2 dot index_put scatter_add"},
    {{{FLOAT32, PROMOTE, PROMOTE}}, "grid_sampler"},
};

const policies *policies_of(const kw_op *op) {
    static const char prefix[] = "aten::";
    if (strncmp(kw_op_name(op), prefix, strlen(prefix)) != 0) return NULL;
    for (int64_t i = 0; i < KW_COUNT(groups); i++) {
        if (has_word(groups[i].ops, kw_op_name(op) + strlen(prefix))) return &groups[i].policies;
    }
    return NULL;
}

static kw_key cpu, mps;

kw_autocast_preset table_of(kw_key key) {
    if (kw_key_on(cpu, key) == cpu) return KW_AUTOCAST_CPU_PRESET;
    return kw_key_on(mps, key) == mps ? KW_AUTOCAST_MPS_PRESET : KW_AUTOCAST_CUDA_PRESET;
}

void policies_init(kw_scope *s) {
    cpu = kw_find_key(s, "CPU");
    mps = kw_find_key(s, "MPS");
}
