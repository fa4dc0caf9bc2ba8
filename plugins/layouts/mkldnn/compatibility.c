/* Opens oneDNN, and hides the differences between its versions. In 2.x a descriptor is a struct, and a plan is made
 * from a description of the operation; in 3.x it is a handle, and a plan is made in one call. */
#include "io/late_library.h"
#include "onednn.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

/* clang-format off */
#if DNNL_VERSION_MAJOR == 2
#define LIBRARY "libdnnl.so.2"
#define VERSIONED_FUNCTIONS(X)                                                                                         \
    X(batch_normalization_forward_desc_init) X(dilated_convolution_forward_desc_init)                                  \
    X(dilated_deconvolution_forward_desc_init) X(matmul_desc_init) X(memory_desc_init_by_strides)                      \
    X(memory_desc_init_by_tag) X(pooling_v2_forward_desc_init) X(primitive_desc_create)
#else
#define LIBRARY "libdnnl.so.3"
#define VERSIONED_FUNCTIONS(X)                                                                                         \
    X(batch_normalization_forward_primitive_desc_create) X(convolution_forward_primitive_desc_create)                  \
    X(deconvolution_forward_primitive_desc_create) X(matmul_primitive_desc_create) X(memory_desc_create_with_strides)  \
    X(memory_desc_create_with_tag) X(memory_desc_destroy) X(pooling_forward_primitive_desc_create)
#endif
/* clang-format on */

struct onednn_functions dnnl;
dnnl_engine_t onednn_engine;

static struct { VERSIONED_FUNCTIONS(ONEDNN_MEMBER) } versioned;

static char library[4096], failure[512];

void onednn_read_settings(kw_scope *s) {
    (void)snprintf(library, sizeof library, "%s", kw_setting(s, "mkldnn", "library", LIBRARY));
}

bool onednn_check(kw_scope *s, dnnl_status_t status, const char *action) {
    if (status != dnnl_success) {
        kw_fail(s, status == dnnl_out_of_memory ? KW_OUT_OF_MEMORY : KW_DEVICE_ERROR,
                "oneDNN could not %s: its status is %d", action, (int)status);
    }
    return kw_ok(s);
}

static void open_library(void) {
#define SYMBOL(name) "dnnl_" #name,
    kw_scope scope = kw_scope_open(), *s = &scope;
    /* Debian 13 puts a minor version in the soname, so only the plain name leads to it. */
    kw_names files = KW_NAMES(library, strcmp(library, LIBRARY) == 0 ? "libdnnl.so" : library);
    if (open_late_library(s, files, KW_NAMES(ONEDNN_FUNCTIONS(SYMBOL)), &dnnl) &&
        open_late_library(s, files, KW_NAMES(VERSIONED_FUNCTIONS(SYMBOL)), &versioned)) {
        onednn_check(s, dnnl.engine_create(&onednn_engine, dnnl_cpu, 0), "start");
    }
    (void)snprintf(failure, sizeof failure, "%s", kw_error_message(s));
    kw_scope_close(s);
}

const char *onednn_open(void) {
    static pthread_once_t opened = PTHREAD_ONCE_INIT;
    pthread_once(&opened, open_library);
    return failure[0] ? failure : NULL;
}

static void destroy_plan(void *plan) {
    dnnl.primitive_desc_destroy(plan);
}

/* Takes over a plan, which is NULL if oneDNN has refused the operation. */
static onednn_plan if_optimized(kw_scope *s, onednn_plan plan) {
    if (!plan) return NULL;
    const char *implementation = "ref";
    dnnl.primitive_desc_query(plan, dnnl_query_impl_info_str, 0, (void *)&implementation);
    bool is_reference = strstr(implementation, "ref") != NULL;
    kw_defer(s, destroy_plan, plan);
    return kw_ok(s) && !is_reference ? plan : NULL;
}

onednn_plan onednn_plan_reorder(kw_scope *s, onednn_format from, onednn_format to) {
    onednn_plan plan = NULL;
    if (!kw_ok(s)) return NULL;
    dnnl_status_t status = dnnl.reorder_primitive_desc_create(&plan, from, onednn_engine, to, onednn_engine, NULL);
    if (onednn_check(s, status, "change a format")) kw_defer(s, destroy_plan, plan);
    return kw_ok(s) ? plan : NULL;
}

static dnnl_data_type_t type_of(const kw_tensor *t) {
    return t->dtype == KW_BFLOAT16 ? dnnl_bf16 : dnnl_f32;
}

#if DNNL_VERSION_MAJOR == 2

onednn_format onednn_format_as(kw_scope *s, const kw_tensor *t, dnnl_format_tag_t tag) {
    dnnl_memory_desc_t *format = kw_alloc(s, 1, sizeof *format);
    if (!format) return NULL;
    dnnl_status_t status = tag == dnnl_format_tag_undef
                               ? versioned.memory_desc_init_by_strides(format, t->dim, t->sizes, type_of(t), t->strides)
                               : versioned.memory_desc_init_by_tag(format, t->dim, t->sizes, type_of(t), tag);
    return onednn_check(s, status, "describe a tensor") ? format : NULL;
}

static onednn_plan plan_for(kw_scope *s, dnnl_status_t described, const void *operation) {
    onednn_plan plan = NULL;
    if (described == dnnl_success) versioned.primitive_desc_create(&plan, operation, NULL, onednn_engine, NULL);
    return if_optimized(s, plan);
}

onednn_plan onednn_plan_convolution(kw_scope *s, onednn_formats f, const onednn_window *w, bool transposed) {
    dnnl_convolution_desc_t operation;
    dnnl_status_t status = (transposed ? versioned.dilated_deconvolution_forward_desc_init
                                       : versioned.dilated_convolution_forward_desc_init)(
        &operation, dnnl_forward_inference, transposed ? dnnl_deconvolution_direct : dnnl_convolution_direct, f.source,
        f.weights, f.bias, f.result, w->stride, w->gaps, w->before, w->after);
    return plan_for(s, status, &operation);
}

onednn_plan onednn_plan_pooling(kw_scope *s, onednn_formats f, const onednn_window *w, dnnl_alg_kind_t kind) {
    dnnl_pooling_v2_desc_t operation;
    dnnl_status_t status =
        versioned.pooling_v2_forward_desc_init(&operation, dnnl_forward_inference, kind, f.source, f.result, w->stride,
                                               w->kernel, w->gaps, w->before, w->after);
    return plan_for(s, status, &operation);
}

onednn_plan onednn_plan_batch_norm(kw_scope *s, onednn_format images, float eps, unsigned flags) {
    dnnl_batch_normalization_desc_t operation;
    dnnl_status_t status =
        versioned.batch_normalization_forward_desc_init(&operation, dnnl_forward_inference, images, eps, flags);
    return plan_for(s, status, &operation);
}

onednn_plan onednn_plan_product(kw_scope *s, onednn_formats f) {
    dnnl_matmul_desc_t operation;
    return plan_for(s, versioned.matmul_desc_init(&operation, f.source, f.weights, f.bias, f.result), &operation);
}

#else

static void destroy_format(void *format) {
    versioned.memory_desc_destroy(format);
}

onednn_format onednn_format_as(kw_scope *s, const kw_tensor *t, dnnl_format_tag_t tag) {
    dnnl_memory_desc_t format = NULL;
    if (!kw_ok(s)) return NULL;
    dnnl_status_t status =
        tag == dnnl_format_tag_undef
            ? versioned.memory_desc_create_with_strides(&format, t->dim, t->sizes, type_of(t), t->strides)
            : versioned.memory_desc_create_with_tag(&format, t->dim, t->sizes, type_of(t), tag);
    if (onednn_check(s, status, "describe a tensor")) kw_defer(s, destroy_format, format);
    return kw_ok(s) ? format : NULL;
}

onednn_plan onednn_plan_convolution(kw_scope *s, onednn_formats f, const onednn_window *w, bool transposed) {
    onednn_plan plan = NULL;
    (transposed ? versioned.deconvolution_forward_primitive_desc_create
                : versioned.convolution_forward_primitive_desc_create)(
        &plan, onednn_engine, dnnl_forward_inference, transposed ? dnnl_deconvolution_direct : dnnl_convolution_direct,
        f.source, f.weights, f.bias, f.result, w->stride, w->gaps, w->before, w->after, NULL);
    return if_optimized(s, plan);
}

onednn_plan onednn_plan_pooling(kw_scope *s, onednn_formats f, const onednn_window *w, dnnl_alg_kind_t kind) {
    onednn_plan plan = NULL;
    versioned.pooling_forward_primitive_desc_create(&plan, onednn_engine, dnnl_forward_inference, kind, f.source,
                                                    f.result, w->stride, w->kernel, w->gaps, w->before, w->after, NULL);
    return if_optimized(s, plan);
}

onednn_plan onednn_plan_batch_norm(kw_scope *s, onednn_format images, float eps, unsigned flags) {
    onednn_plan plan = NULL;
    versioned.batch_normalization_forward_primitive_desc_create(&plan, onednn_engine, dnnl_forward_inference, images,
                                                                images, eps, flags, NULL);
    return if_optimized(s, plan);
}

onednn_plan onednn_plan_product(kw_scope *s, onednn_formats f) {
    onednn_plan plan = NULL;
    versioned.matmul_primitive_desc_create(&plan, onednn_engine, f.source, f.weights, f.bias, f.result, NULL);
    return if_optimized(s, plan);
}

#endif

onednn_format onednn_format_of(kw_scope *s, const kw_tensor *t) {
    return t ? onednn_format_as(s, t, dnnl_format_tag_undef) : NULL;
}
