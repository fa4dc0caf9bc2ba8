/* What a schema does not say: which sizes and values an operator's arguments can take. A hint need only make a
 * valid call likely, as the calls that the CPU refuses are dropped; but nothing checks a primitive's.
 *
 * A row has patterns, and `argument=choice|choice` hints for the operators that match one. Patterns see a name
 * without the underscores around it. The first hint for an argument counts, and `dim[]` is for a list called dim.
 * The hints of one row take their choices at the same position.
 *
 *   integers   letters, as in letters.c: ncX is a batch size, a channel count and some spatial sizes
 *   a tensor   its sizes, and perhaps a filling of tensors.c: `nk`, `m:bool`, `J:<e`
 *   a list     its tensors, with commas; # is a number
 *   @op#i      result i of `op` for the arguments of the same names. The first result gives only its dtype and sizes.
 *              With no `op`, it is the functional or forward operator.
 *   !rank      the least rank of S, whose dimension d is then never empty
 *   !outputs   how many results backends agree on
 *   !values    0 if the results are not initialised
 *
 * With no hint, the first tensor is S, the others are B, and the rest is drawn by its type. */
#include "command.h"
#include "draw.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

static const struct hint_row {
    const char *patterns;
    const char *hints;
} rows[] = {
    {"prim::map", "out=S expression=x compute=same operands=S|B,B|S,#|B,B,B|S,B,#|B,B,B,#|S,#,#,#"},
    {"prim::iota prim::random", "out=k:flat"},
    {"prim::reduce", "out=R input=S reduction=0|1|2|3"},
    {"prim::arg_reduce", "values=A indices=A:<9 input=S reduction=2|3"},
    {"prim::scan prim::sort", "out=S values=S indices=S:<9 input=S reduction=0|1"},
    {"prim::matmul", "out=nab a=nak b=nkb"},
    {"prim::gather", "out=J input=S index=J:<e"},
    {"prim::scatter", "out=S source=J index=J:<e reduction=0|1|2|3|4"},
    {"prim::arg_reduce prim::scan prim::sort prim::gather prim::scatter", "!rank=1 dim=d"},

    {"fused::map", "operands=S,B"},
    {"fused::linear", "operands=b|ab"},
    {"fused::convolution", "operands=1 margins=.|W"},
    {"fused::attention", "query=ngap:unit key=ngbp:unit value=ngbm:unit operands=ab:unit"},
    {"fused::group_scales", "input=ncX groups=g weight=c bias=c"},
    {"fused::resample", "input=m3|m3k dim=1 ends=12|14 sources=20|0112 weights=11|1213"},
    {"fused::weighted_rows", "table=mp sources=7:<m targets=7:<4 weights=7 n=3"},
    {"fused::*", "numbers=? steps=F|FG"},

    {"torchao::*", "input=46 block_size=23|16 scale=22:positive|4:positive zero_point=22:int8|4:int8 "
                   "mapping_type=ASYMMETRIC|SYMMETRIC "
                   "target_dtype=int8 quant_min=-8 quant_max=7 eps=0.001"},
    {"torchao::quantize_affine", "output_dtype=int8"},
    {"torchvision::*", "dets=m4:unit scores=m:positive input=2c45 rois=m5:unit spatial_scale=4"},
    {"grouped_mm*", "self=4k input=4k mat2=3kb weight=3kb offs=3:ramp bias=None"},
    {"weight_only_linear", "input=ak|nak weight=bk:int8 scales=b:positive bias=b"},
    {"weight_only_embedding", "weight=mp:int8 scales=m:positive indices=nk:<m"},
    {"quantize_per_channel", "input=mp"},
    {"dequantize_per_channel dequantize_per_tensor.tensor", "input=mp:int8 out_dtype=None"},
    {"*quantize_per_tensor.tensor", "scale=1:positive zero_point=1:<9 quant_min=-128 quant_max=127 dtype=int8"},
    {"*quantize_per_channel", "scales=m:positive zero_points=m:<9 axis=0 quant_min=-128 quant_max=127 dtype=int8"},

    {"item is_nonzero local_scalar_dense assert_async", "self=.|1"},
    {"assert_tensor_metadata", "stride=None dtype=same"},
    {"foreach_*", "self=S,S other=S,B"},
    {"*empty_strided", "size=mp stride=p1"},
    {"empty_permuted", "size=mp physical_layout=10|01"},
    {"resize resize_as", "!values=0 size=S|mp"},
    {"l??space.Tensor_* l??space.Scalar_*", "start=. end=. steps=k"},
    {"fft_*fftfreq", "n=5 d=0.5"},
    {"special_*polynomial*", "n=S:<9"},
    {"combinations", "self=m"},
    {"arange linspace", "start=0|2 end=7|4.5|9 step=1|2|0.5 steps=k"},
    {"fill.Tensor masked_fill.Tensor index_fill.int_Tensor", "value=."},

    {"embedding_bag*_backward",
     "grad=3p weight=mp indices=7:<m offset2bag=7:<3 bag_size=3:<3 maximum_indices=3p:<m mode=0"},
    {"embedding_bag*", "!outputs=1 indices=7:<m offsets=3:ramp per_sample_weights=7 mode=0|1|2"},
    {"embedding*", "weight=mp indices=nk:<m num_weights=m padding_idx=-1|0 sparse=0 grad_output=@aten::embedding"},
    {"scatter_reduce index_reduce", "reduce=prod|mean|amax|amin|sum"},
    {"segment_reduce*",
     "data=4m grad=2m output=2m reduce=sum|mean|max lengths=None indices=None offsets=3:ramp axis=0 unsafe=1"},
    {"gather scatter_add scatter_reduce take_along_dim", "index=J:<e indices=J:<e src=J"},
    {"scatter", "index=I:distinct src=I reduce=add|multiply"},
    {"index_copy", "index=q:distinct source=I"},
    {"index_select index_add index_fill index_reduce", "index=m:<e source=J"},
    {"index unsafe_index", "self=mpk indices=n:<m|None,n:<p|n:<m,n:<p|m:bool"},
    {"*index_put", "self=mpk indices=m:bool|None,1:<p|n:<m,n:<p accumulate=0|0|1 values=@aten::index.Tensor"},
    {"masked_scatter", "source=S"},
    {"masked_scatter_backward", "mask=S:bool sizes=S"},
    {"take", "index=mp:<u"},
    {"one_hot", "self=nm:<5 num_classes=-1|5"},

    {"addmm", "self=ab|b|. mat1=ak mat2=kb"},
    {"addmv", "self=a|. mat=ak vec=k"},
    {"baddbmm", "self=nab|b batch1=nak batch2=nkb"},
    {"addbmm", "self=ab batch1=nak batch2=nkb"},
    {"addr", "self=ab vec1=a vec2=b"},
    {"conv_tbc", "self=4nc weight=2co bias=o pad=1"},
    {"linalg::pivot_order", "pivots=3:pivots size=3"},
    {"linalg_ldl_solve *lu_solve", "LD=33 LU=33 LU_data=33 pivots=3:pivots LU_pivots=3:pivots B=33 self=33"},
    {"linalg_householder_product orgqr ormqr", "input=33 self=33 tau=2 input2=2 input3=33"},
    {"linalg_cond.p_str linalg_matrix_norm.str_ord linalg_norm.ord_str", "self=mm p=fro ord=fro dim[]=01"},
    {"bmm", "self=nak mat2=nkb"},
    {"mm mv", "self=ak mat2=kb vec=k"},
    {"dot outer", "self=k tensor=k vec2=m"},
    {"linear", "input=ak|nak weight=bk bias=b"},
    {"matmul", "self=k|ak|nak|g1ak other=k|kb|kb|nkb"},
    {"einsum", "equation=ij,jk->ik|bij,bjk->bik|ii->i tensors=ak,kb|nak,nkb|mm path=None"},
    {"bilinear", "input1=na input2=nb weight=kab bias=k"},
    {"trilinear", "i1=na i2=kab i3=nb expand1=13 expand2=0 expand3=12 sumdim=23"},
    {"tensordot", "self=nak other=kab dims_self=2|21 dims_other=0|01"},
    {"polar", "angle=S"},
    {"stft", "self=n9 n_fft=4 hop_length=2 win_length=4 window=4 return_complex=1 align_to_window=None"},
    {"fft_*fft*", "self=nm4 n=None s=None dim=-1|1 dim[]=12 norm=ortho|forward"},
    {"fft_c2r", "self=nm3 last_dim_size=4|5"},
    {"fft_*", "self=nma dim[]=2|12 normalization=0|1|2"},

    {"as_strided*", "self=46 size=23|32 stride=31|14 storage_offset=0|2 src=@aten::as_strided"},
    {"cat concat*", "tensors=S,J|J,S,S"},
    {"stack ?stack", "tensors=S,S"},
    {"meshgrid", "tensors=m,p indexing=ij|xy"},
    {"pixel_shuffle", "self=n4mp|n8mp upscale_factor=2"},
    {"pixel_unshuffle", "self=nc46 downscale_factor=2"},
    {"*pad*", "self=ncX grad_output=@ pad=W padding=W mode=constant|reflect|replicate|circular"},
    {"diag_embed", "self=nm offset=0|1|-1 dim1=-2|0 dim2=-1|2"},
    {"diagonal*", "!rank=2 dim1=d dim2=f offset=0|1|-1 src=@aten::diagonal"},
    {"diff", "prepend=J append=J"},
    {"permute*", "dims=P"},
    {"roll", "shifts=?|?? dims=d|df"},
    {"repeat tile", "repeats=Q dims=Q|?"},
    {"repeat_interleave.Tensor", "repeats=m:<4"},
    {"repeat_interleave.self_Tensor", "repeats=e:<3"},
    {"repeat_interleave", "output_size=None"},
    {"select*", "index=0|-1 src=@aten::select.int grad_output=@aten::select.int"},
    {"slice*", "start=0|1|-2 end=2|-1|9 step=1|2 src=@aten::slice.Tensor grad_output=@aten::slice.Tensor"},
    {"diag", "self=k|mk diagonal=0|1|-1"},
    {"tril triu", "!rank=2 diagonal=0|1|-1"},

    {"*group_norm*", "input=ncX grad_out=ncX num_groups=g group=g N=n C=c HxW=h mean=ng rstd=ng:positive"},
    {"*batch_norm* instance_norm", "input=ncX|nck grad_out=ncX|nck running_mean=c running_var=c:positive "
                                   "save_mean=c save_invstd=c:positive"},
    {"*batch_norm* instance_norm *group_norm*", "weight=c bias=c"},
    {"*layer_norm* rms_norm", "input=nmk grad_out=nmk normalized_shape=k|mk weight=k|mk bias=k|mk mean=nm1|n11 "
                              "rstd=nm1:positive|n11:positive"},
    {"weight_norm", "v=mk g=m1 dim=0"},
    {"nll_loss* cross_entropy_loss", "self=nk target=n:<k weight=k:positive ignore_index=-100|0 "
                                     "grad_output=@aten::nll_loss_forward total_weight=@aten::nll_loss_forward#1"},
    {"binary_cross_entropy*", "target=S:unit"},
    {"*softmax_backward_data", "grad_output=S output=S input_dtype=same"},
    {"glu glu_backward", "self=n4m|nm6 dim=1|-1 grad_output=@"},
    {"cosine_embedding_loss", "input1=nk input2=nk target=n"},
    {"multi_margin_loss*", "self=nk target=n:<k weight=k p=1|2 grad_output=@"},
    {"multilabel_margin_loss*", "self=nk target=nk:<k grad_output=@aten::multilabel_margin_loss "
                                "is_target=@aten::multilabel_margin_loss_forward#1"},
    {"ctc_loss.Tensor", "input_lengths=2:<5 target_lengths=2:<3"},
    {"ctc_loss*", "log_probs=423:unit targets=22:<2 input_lengths=43 target_lengths=21 blank=2 grad=2 "
                  "neg_log_likelihood=2:unit log_alpha=@aten::_ctc_loss#1"},
    {"scaled_dot_product_flash*",
     "query=ngap:unit key=ngbp:unit value=ngbp:unit grad_out=ngap:unit out=ngap:unit logsumexp=nga:positive "
     "attn_mask=None dropout_p=0"},
    {"lstm_cell", "input=nk hx=n2,n2 w_ih=8k w_hh=82 b_ih=8 b_hh=8"},
    {"gru_cell", "input=nk hx=n2 w_ih=6k w_hh=62 b_ih=6 b_hh=6"},
    {"rnn_*_cell", "input=nk hx=n2 w_ih=2k w_hh=22 b_ih=2 b_hh=2"},
    {"lstm", "hx=1n2,1n2 params=8k,82,8,8"},
    {"gru", "params=6k,62,6,6"},
    {"lstm gru rnn_*", "input=3nk hx=1n2 params=2k,22,2,2 has_biases=1 num_layers=1 dropout=0 bidirectional=0 "
                       "batch_first=0"},
    {"prelu", "self=ncX weight=c|1"},
    /* A kernel may skip what is masked, or weigh it by zero, so the keys and values have no NaN. */
    {"scaled_dot_product_attention", "query=ngap key=ngbp:unit value=ngbm:unit attn_mask=ab|ab:bool dropout_p=0"},
    {"nested::attention*", "query=c4k key=c4k:unit value=c4m:unit grad=c4m query_offsets=3:ramp key_offsets=3:ramp"},

    {"bernoulli.Tensor", "p=S:unit"},
    {"bernoulli *dropout", "self=S:unit p=0.25|0.75"},
    {"multinomial", "self=m5:positive"},
    {"random uniform randint", "from=0|1 to=2|5 low=0|1 high=2|5"},

    {"searchsorted bucketize", "self=nm sorted_sequence=k:sorted boundaries=k:sorted side=left|right sorter=None"},
    {"histogramdd.TensorList_bins histogramdd_from_bin_tensors", "bins=4:sorted,3:sorted"},
    {"histogramdd*", "self=m2:unit bins=23 range=None weight=m"},
    {"gradient.scalarray*", "self=34 spacing=#,# dim[]=01 dim=None edge_order=1|2"},
    {"gradient.tensorarray*", "self=34 spacing=3:ramp,4:ramp dim[]=01 dim=None edge_order=1|2"},
    {"isin", "test_elements=m assume_unique=0"},
    {"pairwise_distance", "x1=mk x2=mk"},
    {"*dist*", "self=mk x1=nmk x2=npk compute_mode=None"},
    {"*dist* *norm", "p=0|1|2|3|inf ord=0|1|2|3|inf|-inf"},
    {"topk", "k=q sorted=1"},

    {"expand* broadcast_to", "self=B other=S"},
    {"view_as_complex*", "self=S2"},
    {"view* unsafe_view reshape*", "size=u|S|1u shape=u|S|1u other=S"},
    {"split.sizes *split_with_sizes*", "split_size=qw split_sizes=qw"},
    {"tensor_split ?split.array", "indices=13"},
    {"narrow.Tensor", "start=.:<1"},
    {"narrow*", "start=w length=q"},
    {"flatten", "start_dim=0 end_dim=d"},
    {"unflatten", "sizes=1e|e1"},
    {"unfold*", "dimension=d size=q"},
    {"move*", "source=d destination=f"},
    {"t t_copy", "self=nk"},

    {"col2im", "self=n46 output_size=34 kernel_size=22 dilation=11 padding=00 stride=11"},
    {"conv?d.padding", "padding=valid|same"},
    {"conv_transpose*", "weight=cjK output_padding=Z"},
    {"conv*", "weight=oiK|cjK transposed=0|1 output_padding=O|Z bias=o bias_sizes=o"},
    {"fractional_max_pool2d*", "self=nc56 kernel_size=22 output_size=23 random_samples=nc2:unit"},
    {"fractional_max_pool3d*", "self=nc456 kernel_size=222 output_size=223 random_samples=nc3:unit"},
    {"*max_pool*", "indices=@#1"},
    {"max_unpool*", "self=nc11|nc111 indices=nc11:<1|nc111:<1 stride=111 padding=000"},
    {"affine_grid_generator", "theta=n23 size=nc34"},
    {"grid_sampler_3d*", "grid=nY3:unit|nY3 interpolation_mode=0|1"},
    {"upsample*_backward", "grad_output=ncY input_size=ncX"},
    {"grid_sampler*", "grid=nY2:unit|nY2 interpolation_mode=0|1|2 padding_mode=0|1|2|1|0"},
    {"upsample*", "scales=None scales_d=None scales_h=None scales_w=None scale_factors=None"},
    {"conv* *pool* im2col grid_sampler* upsample* channel_shuffle",
     "self=ncX input=ncX output_size=Y kernel_size=K stride=T padding=Z dilation=L groups=g"},
    {"*pool*_backward grid_sampler*_backward convolution_backward diagonal_backward mse_loss_backward",
     "grad_output=@"},

    {"*", "dim=d|v dim[]=D dims=D dim0=d dim1=f axis0=d axis1=f size=S input_sizes=S out=@"},
    {"*", "mask=B:bool condition=B:bool target=S reduction=0|1|2 correction=0|1 eps=0.001|0.1 half_to_float=0"},
    {"*", "rounding_mode=floor|trunc approximate=none|tanh min_val=-1 max_val=2 pin_memory=None"},
};

/* "aten::_fft_c2c" gives "fft_c2c", and "aten::fill_.Tensor" gives "fill". */
static const char *stem_of(kw_scope *s, const char *name) {
    const char *start = strrchr(name, ':') ? strrchr(name, ':') + 1 : name;
    start += strspn(start, "_");
    int length = (int)strcspn(start, ".");
    while (length > 0 && start[length - 1] == '_') length--;
    return kw_format(s, "%.*s", length, start);
}

static bool row_applies(kw_scope *s, const struct hint_row *row, const char *name) {
    const char *stem = stem_of(s, name), *overload = kw_format(s, "%s%s", stem, strchrnul(name, '.'));
    kw_names patterns = split_text(s, row->patterns, " ");
    for (int64_t i = 0; i < patterns.n; i++) {
        const char *pattern = patterns.at[i];
        const char *subject = strchr(pattern, ':') ? name : strchr(pattern, '.') ? overload : stem;
        if (fnmatch(pattern, subject, 0) == 0) return true;
    }
    return false;
}

hint_list hints_for(kw_scope *s, const kw_op *op) {
    enum { MAX_HINTS = 128 };
    hint *hints = kw_alloc(s, MAX_HINTS, sizeof *hints);
    hint_list list = {hints, 0};
    for (int64_t row = 0; row < KW_COUNT(rows) && kw_ok(s); row++) {
        if (!row_applies(s, &rows[row], kw_op_name(op))) continue;
        kw_names words = split_text(s, rows[row].hints, " ");
        for (int64_t i = 0; i < words.n && KW_CHECK(s, list.n < MAX_HINTS, "there are too many hints"); i++) {
            kw_names parts = split_text(s, words.at[i], "=|");
            if (kw_ok(s)) hints[list.n++] = (hint){parts.at[0], {parts.at + 1, parts.n - 1}, row};
        }
    }
    return list;
}

const hint *find_hint(hint_list hints, const char *name) {
    for (int64_t i = 0; i < hints.n; i++) {
        if (strcmp(hints.at[i].name, name) == 0) return &hints.at[i];
    }
    return NULL;
}

int64_t hinted_number(hint_list hints, const char *name, int64_t otherwise) {
    const hint *found = find_hint(hints, name);
    return found ? strtoll(found->choices.at[0], NULL, 10) : otherwise;
}
