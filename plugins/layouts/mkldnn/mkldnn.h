/* What the files of the mkldnn plugin share.
 *
 * An mkldnn tensor is a shell over host memory that no dense tensor outside this plugin shares. So the plugin is free
 * to order its elements, and sees every write, which is what lets it keep weights in oneDNN's blocked formats. */
#pragma once

#include "onednn.h"

/* execute.c */

void find_packing_slot(kw_scope *s);

/* From now on, weights in this storage are packed once. Call it again after each write. */
void reset_packing(kw_scope *s, kw_storage *storage);
bool keeps_packing(const kw_storage *storage);

/* Gives oneDNN Keyway's thread count until the scope closes. Plans depend on it, so it comes before them. */
void share_threads(kw_scope *s);

/* A dense tensor with no gaps, or NULL, as the argument DNNL_ARG_... of a plan. */
typedef struct operand {
    int role;
    const kw_tensor *tensor;
} operand;

/* Runs a plan, converting operands to and from the formats that it wants. False if it is NULL. */
bool run_plan(kw_scope *s, onednn_plan plan, const operand *operands, int n);
#define RUN_PLAN(s, plan, ...) run_plan(s, plan, (operand[]){__VA_ARGS__}, KW_COUNT(((operand[]){__VA_ARGS__})))

/* kernels.c */

/* Gives the results of a call on dense tensors, or its error. False leaves the call to the CPU's own kernel. */
typedef bool onednn_kernel(kw_call *c);

onednn_kernel try_convolution, try_mm, try_addmm, try_prim_matmul, try_avg_pool2d, try_avg_pool3d, try_batch_norm;

/* layout.c and overrides.c */

void register_layout(kw_scope *s);
void register_overrides(kw_scope *s);
