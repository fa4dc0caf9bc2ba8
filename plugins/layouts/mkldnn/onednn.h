/* oneDNN's C API, alike for 2.6 and 3.x. What these make belongs to the scope, and is NULL once that has failed. */
#pragma once

#include <dnnl.h>
#include <keyway/plugin.h>

/* clang-format off */
#define ONEDNN_FUNCTIONS(X)                                                                                            \
    X(engine_create) X(memory_create) X(memory_desc_equal) X(memory_desc_get_size) X(memory_destroy)                   \
    X(memory_get_memory_desc) X(primitive_create) X(primitive_desc_destroy) X(primitive_desc_query)                    \
    X(primitive_desc_query_md) X(primitive_destroy) X(primitive_execute) X(reorder_primitive_desc_create)              \
    X(stream_create) X(stream_destroy) X(stream_wait)
/* clang-format on */

#define ONEDNN_MEMBER(name) __typeof__(dnnl_##name) *name; /* NOLINT(bugprone-macro-parentheses) */

/* What the versions have in common, once the library is open: dnnl.stream_wait is dnnl_stream_wait. */
extern struct onednn_functions { ONEDNN_FUNCTIONS(ONEDNN_MEMBER) } dnnl;

extern dnnl_engine_t onednn_engine;

void onednn_read_settings(kw_scope *s);

/* Opens the library if this is its first use. Gives NULL, or the reason that it cannot be used. */
const char *onednn_open(void);

/* Fails the scope unless `status` is success. */
bool onednn_check(kw_scope *s, dnnl_status_t status, const char *action);

/* Sizes, a dtype, and where each element lies: a memory descriptor. */
typedef __typeof__(dnnl_primitive_desc_query_md(NULL, dnnl_query_undef, 0)) onednn_format;

/* The format that a float32 or bfloat16 tensor has (NULL for NULL), and the one that it would have under `tag`. */
onednn_format onednn_format_of(kw_scope *s, const kw_tensor *t);
onednn_format onednn_format_as(kw_scope *s, const kw_tensor *t, dnnl_format_tag_t tag);

typedef struct onednn_formats {
    onednn_format source, weights, bias, result;
} onednn_formats;

/* `gaps` is the dilation less 1, and the other two are the padding on each side. */
typedef struct onednn_window {
    dnnl_dims_t kernel, stride, gaps, before, after;
} onednn_window;

/* A forward primitive's descriptor. NULL, with no error, if oneDNN has nothing but its slow reference code. */
typedef dnnl_primitive_desc_t onednn_plan;

onednn_plan onednn_plan_convolution(kw_scope *s, onednn_formats f, const onednn_window *w, bool transposed);
onednn_plan onednn_plan_pooling(kw_scope *s, onednn_formats f, const onednn_window *w, dnnl_alg_kind_t kind);
onednn_plan onednn_plan_batch_norm(kw_scope *s, onednn_format images, float eps, unsigned flags);
onednn_plan onednn_plan_product(kw_scope *s, onednn_formats f);

/* Never NULL without an error. */
onednn_plan onednn_plan_reorder(kw_scope *s, onednn_format from, onednn_format to);
