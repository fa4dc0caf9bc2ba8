/* How the plugin "compiler" has the plugin "formats" copy a .pt2 file, with some weights in the form of
 * plugins/shared/lowbit.h. The copy keeps the graph, its guards and whatever else the archive holds. */
#pragma once

#include <keyway/formats.h>

typedef struct recoded_weight {
    const char *name; /* Any that are tied to it change too. */
    kw_dtype format;
    kw_ints order; /* These three are arguments of lowbit::weight. */
    int64_t depth;
    bool rounds_inputs;
    bool joins_last; /* Its codes and scales follow those of the weight before it in memory, so one product can serve
                        both. */
} recoded_weight;

typedef struct recoding {
    const recoded_weight *weights;
    int64_t n_weights;

    /* Gives the contiguous codes of one, and its bfloat16 scales if it has any. They are asked for one at a time. */
    kw_tuple (*encode)(kw_scope *s, int64_t position, kw_tensor *weight, void *data);
    void *data;
    const char *program; /* Or NULL. The others are copied. */
} recoding;

typedef struct kw_recoding_service {
    size_t struct_size;
    void (*recode)(kw_scope *s, const char *source, const char *destination, const recoding *job);
} kw_recoding_service;

KW_SERVICE(recoding, "formats")
