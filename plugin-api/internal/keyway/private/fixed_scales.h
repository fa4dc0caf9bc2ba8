/* `keyway quantize` without --weights: all the steps of keyway/quantize.h, from a file to a file. */
#pragma once

#include <keyway/quantize.h>

typedef struct kw_fixed_scales_service {
    size_t struct_size;

    /* As kw_quantize_file. It reads only the options' activations and calibration. */
    const char *(*file)(kw_scope *s, const char *source, const char *destination, const kw_quantize_options *options,
                        bool fuses);
} kw_fixed_scales_service;

KW_SERVICE(fixed_scales, "compiler")
