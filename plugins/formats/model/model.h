/* A loaded model, whatever file it came from, and the running of it. */
#pragma once

#include <keyway/formats.h>

enum { SIZE_FIXED = -1, SIZE_ANY = -2 };

/* A size of an input is scale * symbol + offset, where a symbol has one value over all the inputs. */
typedef struct size_rule {
    int64_t symbol; /* Its number; or SIZE_FIXED, and the size is `offset`; or SIZE_ANY. */
    int64_t scale, offset;
    int64_t min, max; /* Of the size. */
    const char *text;
} size_rule;

typedef struct input_rule {
    const size_rule *sizes;   /* One for each dimension, or one for the value of an integer. */
    const int64_t *dim_order; /* The sample's dimensions by falling stride, or NULL if it was contiguous. */
} input_rule;

typedef struct model {
    kw_model head;
    kw_named_tensor *state; /* The parameters, buffers and constants, which the model retains. */
    int64_t n_state;
    const input_rule *rules; /* For each input. */
    int64_t n_symbols;
    kw_names guards;
    const bool *written; /* For each input of the graph. */
    bool has_values;     /* False on Meta. */
    struct optimizer *optimizer;
    struct block *blocks;
} model;

model *model_new(kw_scope *s, kw_device device);

/* Zeroed memory, and a copy of a text, that last as long as the model. NULL and "" on failure. */
void *model_alloc(kw_scope *s, model *m, size_t count, size_t item_size);
const char *model_text(kw_scope *s, model *m, const char *text);

/* Sets `written[i]` if running the graph may write to its i-th input, directly or through a view. */
void find_written_inputs(kw_scope *s, const kw_graph *graph, bool *written);

/* A flag for each value whose memory the graph may write to or return. NULL on failure. */
const bool *find_exposed_values(kw_scope *s, const kw_graph *graph);

typedef enum guard_verdict { GUARD_HOLDS, GUARD_FAILS, GUARD_UNKNOWN } guard_verdict;

/* `sizes` has those of each input, or for an integer its value. */
guard_verdict check_guard(const model *m, const char *guard, const kw_ints *sizes);

/* -1 if there is none of that name. */
int64_t find_input(const kw_model *m, const char *name);

/* The caller's tensors in the model's order, once they have passed its rules. NULL on failure. */
kw_tensor **match_inputs(kw_scope *s, const model *m, kw_dict given);

kw_session *session_new(kw_scope *s, const kw_model *head);
kw_dict session_run(kw_scope *s, kw_session *head, kw_dict inputs);
void session_reset(kw_scope *s, kw_session *head);
