/* Making and resizing the results of rules. */
#pragma once

#include <keyway/tensor.h>

/* `t` converted by _to_copy, or `t` itself if it has the dtype. */
kw_tensor *aten_cast(kw_scope *s, kw_tensor *t, kw_dtype dtype);

/* An uninitialised tensor on the device of `like`, made without a dispatch. KW_NO_FORMAT is contiguous, and
 * KW_PRESERVE_FORMAT orders the dimensions as `like` does, as in empty_like. */
kw_tensor *aten_empty(kw_scope *s, const kw_tensor *like, kw_dtype dtype, kw_ints sizes, kw_memory_format format);

/* The same, but dense with its dimensions in `order`, outermost first. */
kw_tensor *aten_empty_in_order(kw_scope *s, const kw_tensor *like, kw_dtype dtype, kw_ints sizes, kw_ints order);

/* The strides that aten_empty gives. They are in `room`, or are like's own; NULL means contiguous. */
const int64_t *aten_strides_for(kw_scope *s, const kw_tensor *like, kw_ints sizes, kw_memory_format format,
                                int64_t room[KW_MAX_DIMS]);

/* Gives `t` these sizes and dense strides (contiguous if NULL) at its offset, and grows its storage to fit. */
void aten_restride(kw_scope *s, kw_tensor *t, kw_ints sizes, const int64_t *strides);

/* The same, unless `out` has the sizes already. Returns `out`. */
kw_tensor *aten_resize_out(kw_scope *s, kw_tensor *out, kw_ints sizes, const int64_t *strides);

/* The largest finite number of a float dtype, or of a complex one's parts. */
double aten_largest_float(kw_dtype dtype);

/* Refuses a number that PyTorch will not convert to `dtype`, such as 300 to int8 or 1i to float32. */
bool aten_check_fits(kw_scope *s, kw_value number, kw_dtype dtype);
