/* What an exported program demands of its inputs, which its graph does not check: their names, dtypes and sizes, and
 * the guards under which tracing took the branches that it did. */
#pragma once

#include "expression.h"
#include "hash_map.h"
#include "io/json.h"

#include <keyway/private/models.h>

/* What one size, one stride or an integer's value must be. */
typedef struct size_rule {
    const expression *value; /* In terms of the symbols. NULL if it may be anything. */
    int64_t symbol;          /* That it gives a value to, as scale * symbol + offset; or -1. */
    int64_t scale, offset;
    int64_t min, max;
    const char *text;
} size_rule;

/* The variables of a guard are the inputs' measures: for each its sizes, its strides and its offset, or its value. */
typedef struct input_rule {
    int64_t first_measure;
    const size_rule *sizes;
    const size_rule *strides; /* NULL unless a guard reads them. */
    const int64_t *dim_order; /* The sample's dimensions by falling stride, or NULL if it was contiguous. */
    int64_t keyword;          /* Which of the export's keywords it is part of, from 1; or 0. */
} input_rule;

static inline int64_t count_sizes(const kw_input *input) {
    return input->is_integer ? 1 : input->sizes.n;
}

static inline int64_t count_measures(const kw_input *input) {
    return input->is_integer ? 1 : 2 * input->sizes.n + 1;
}

typedef struct guard {
    const char *text;
    const expression *condition; /* NULL if it cannot be read. Then only the sample's values will do: */
    const bool *is_pinned;       /* for these measures. */
} guard;

typedef struct signature {
    model_signature head;
    arena memory;
    kw_input *inputs;
    input_rule *rules;
    int64_t n_inputs;
    const int64_t *sample; /* Its measures. */
    int64_t n_measures, n_symbols;
    const guard *guards;
    int64_t n_guards;
} signature;

/* The parts of a file that a signature is read from. */
typedef struct signature_reader {
    signature *signature;
    json_t *program, *module, *graph;
    hash_map *symbols; /* The number of each, counted from 1. */
} signature_reader;

/* sizes.c */

/* The scope owns it, and `arguments` lists the graph's inputs that the caller supplies. NULL on failure. */
signature *read_signature(kw_scope *s, json_t *program, json_t *arguments);

/* NULL if it is not understood. Unless it `adds_symbols`, so is one with a symbol that no input has. */
const expression *read_size(kw_scope *s, signature_reader *reader, json_t *size, bool adds_symbols);

void read_stride_rules(kw_scope *s, signature_reader *reader, int64_t input);

/* sources.c: the Python containers that the inputs came in */

typedef struct sources sources;

/* Notes each input's keyword too. The scope owns the result, which is NULL on failure. */
const sources *read_sources(kw_scope *s, signature_reader *reader);

/* Reads a path such as ['pair'].left, and gives the input at its end, or -1. */
int64_t read_source(kw_scope *s, const sources *all, const char **text);

/* guards.c */

void read_guards(kw_scope *s, signature_reader *file, const sources *all);
void check_guards(kw_scope *s, const signature *g, const int64_t *measures);

/* assumptions.c: marks the comparisons of the guards that only repeat what tracing assumes */
void find_assumptions(kw_scope *s, signature_reader *reader, guard *guards, int64_t n_guards);

/* check.c */
void arrange_inputs(kw_scope *s, const model_signature *head, kw_device device, kw_dict given, kw_tensor **placed,
                    kw_value *values);
