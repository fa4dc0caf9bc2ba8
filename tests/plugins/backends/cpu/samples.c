#include "samples.h"

#include <stdlib.h>

kw_tensor *blank(kw_dtype dtype, kw_ints sizes) {
    return kw_tensor_new(s, kw_host_device(), dtype, sizes, NULL);
}

kw_tensor *noise(kw_dtype dtype, kw_ints sizes) {
    static unsigned short state[3] = {1, 2, 3};
    kw_tensor *t = blank(KW_FLOAT64, sizes);
    double *numbers = kw_data(t);
    bool is_float = kw_dtype_kind(dtype) == KW_KIND_FLOAT;
    for (int64_t i = 0; i < t->numel; i++) {
        numbers[i] = is_float ? 2 * erand48(state) - 1 : (double)(nrand48(state) % 9 - 4);
    }
    return kw_to(s, is_float ? t : kw_to(s, t, KW_INT64), dtype);
}

static kw_tensor *with_strides(kw_tensor *t, const int64_t *strides) {
    return kw_copy_(s, kw_tensor_new(s, t->device, t->dtype, kw_sizes(t), strides), t);
}

kw_tensor *reversed_in_memory(kw_tensor *t) {
    int64_t strides[KW_MAX_DIMS];
    for (int64_t d = 0, stride = 1; d < t->dim; stride *= t->sizes[d++]) strides[d] = stride;
    return with_strides(t, strides);
}

kw_tensor *with_gaps(kw_tensor *t) {
    int64_t strides[KW_MAX_DIMS];
    for (int64_t d = t->dim - 1, stride = 2; d >= 0; stride = stride * t->sizes[d--] + 1) strides[d] = stride;
    return with_strides(t, strides);
}

const double *doubles_of(kw_tensor *t) {
    kw_tensor *copy = kw_copy_(s, blank(KW_FLOAT64, kw_sizes(t)), t);
    EXPECT_OK();
    return kw_data(copy);
}
