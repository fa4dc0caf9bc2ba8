/* The graph. A tensor's history is an output of a node, and a node owns the nodes that its inputs came from. Nothing
 * in the graph owns a tensor whose history it is, so there are no cycles. */
#pragma once

#include <keyway/autograd.h>
#include <keyway/plugin.h>
#include <keyway/private/library.h>
#include <keyway/shapes.h>

/* Found when the plugin loads. */
extern struct layer_names {
    kw_key autograd, inplace_or_view, autocast, conjugate, python, function_hooks, grad_wrapper;
    kw_slot history, view, grad; /* On a storage, `history` has the holds on its tensors, and `view` a data_writes. */
    /* On a thread, `history` has the hooks for saved tensors. */
    kw_keyset watchers; /* The foreign keys that may see an alias being made. 0 until find_watchers. */
} layer __attribute__((visibility("hidden")));

/* These have no meaning until the runtime has started. */
kw_keyset own_keys(void);
kw_keyset foreign_keys(void); /* The functionalities other than Dense and this plugin's own. */
kw_keyset find_watchers(void) __attribute__((cold));

/* Whether no layer but this one knows the tensor or watches the thread, so that none need see an alias being made. */
static inline bool is_plain(const kw_scope *s, const kw_tensor *t) {
    kw_keyset present = kw_included(s) | t->keys;
    if (present & (__atomic_load_n(&layer.watchers, __ATOMIC_RELAXED) ?: find_watchers())) return false;
    return t->flags & KW_IS_HOST || kw_keyset_has(t->keys, t->device.key);
}

/* The head of an object that may be one of a million in a chain, and so is not released by recursion. */
typedef struct chained {
    kw_object object;
    struct chained *next_doomed;
} chained;

void release_chained(chained *link);

/* Before any node is made. */
void prepare_nodes(void);

typedef struct node node;

typedef struct edge {
    node *from; /* NULL for no history. */
    uint32_t output;
} edge;

/* What a node keeps of a tensor. */
typedef struct operand {
    node *source; /* With `output`, an input's history. */
    union {
        kw_tensor *saved;
        kw_object *hold; /* If `is_held` or `is_packed`. */
    };
    kw_device device;
    uint32_t output;
    uint32_t version;    /* Of the saved tensor's storage. */
    uint32_t extents_at; /* Where in the node its sizes are, in words; then perhaps its strides and offset. */
    int8_t dtype;
    uint8_t dim;
    bool has_strides : 1;
    bool is_stand_in : 1; /* `saved` lacks its history. */
    bool is_result : 1;   /* Its history is the node's own `output`. */
    bool is_held : 1;     /* It has the tensor through a hold, which a write may empty. */
    bool is_packed : 1;   /* It has what a hook made of the tensor. */
    bool was_freed : 1;
} operand;

typedef struct node_kind {
    const char *name;

    /* Sets the gradients of the inputs from those of the outputs. NULL for a leaf. */
    void (*differentiate)(kw_scope *s, const node *n, kw_operand *operands);
} node_kind;

struct node {
    chained head;
    uint64_t sequence; /* Greater than that of every node that it depends on. */
    const node_kind *kind;
    kw_object *state; /* The kind's own. */
    struct listener *listeners;
    uint32_t n_inputs, n_outputs;
    uint32_t n_operands; /* The inputs, the outputs, then any other saved tensors. */
    uint8_t n_values;
    bool locked;
    operand operands[]; /* Followed by `n_values` values and their integers, and then the extents. */
};

/* What a node is made from. Any tensor may be NULL. */
typedef struct node_spec {
    const node_kind *kind;
    kw_tensors inputs, outputs;
    int64_t n_others;
    kw_values values; /* To keep for the kind. */
    bool keeps_strides;
} node_spec;

/* -1 if it is not there. */
static inline int64_t position_in(kw_tensors list, const kw_tensor *t) {
    for (int64_t i = 0; i < list.n; i++) {
        if (list.at[i] == t) return i;
    }
    return -1;
}

/* node.c */

/* The scope owns it. Its inputs have their tensors' present history. NULL on failure. */
node *new_node(kw_scope *s, const node_spec *spec);

static inline const kw_value *node_values(const node *n) {
    return (const kw_value *)&n->operands[n->n_operands];
}

/* Fills in all but the operands' values and gradients. */
void describe_operands(const node *n, kw_operand *operands);

edge history_of(const kw_tensor *t);
void set_history(kw_scope *s, kw_tensor *t, edge history);

/* Copies of values, with their lists of integers behind them in the same memory. */
size_t packed_bytes(kw_values values);
void pack_values(kw_scope *s, kw_value *to, kw_values values);
void release_packed(kw_values packed);

/* saved.c */

/* An alias of `t` that has no history and is no view of it. */
kw_tensor *stand_in(kw_scope *s, kw_tensor *t);

void save_input(kw_scope *s, operand *to, kw_tensor *t);
void save_result(kw_scope *s, operand *to, kw_tensor *t, uint32_t output);

void release_saved(operand *kept);

/* Before `t` gets the history of a write. The nodes that saved it or an alias can no longer be differentiated, and
 * would otherwise own a tensor that may come to own them. */
void drop_stale_holds(const kw_tensor *t);

/* Gives the operands their saved values, with history if gradients are on. Unless `keeps`, the node lets go of them. */
void unpack_saved(kw_scope *s, node *n, kw_operand *operands, bool keeps);

/* Takes a reference of the caller's, and gives one to the same values. `*is_sole` says that nobody else can see them.
 */
kw_tensor *claim(kw_scope *s, kw_tensor *owned, bool *is_sole);

/* packing.c */

void set_saved_tensor_hooks(kw_scope *s, const kw_saved_tensor_hooks *hooks, kw_object *state);

/* What the thread's hooks make of `t`, which the scope owns; and the reverse. */
kw_object *pack_saved(kw_scope *s, kw_tensor *t);
kw_tensor *unpack_packed(kw_scope *s, const kw_object *packed, const kw_operand *expected);

/* versions.c */

/* How many writes to a storage went through `.data`. */
typedef struct data_writes {
    kw_object object;
    uint64_t n;
} data_writes;

static inline uint64_t tensor_version(const kw_tensor *t) {
    const data_writes *apart = kw_storage_slot(t->storage, layer.view);
    uint64_t n_apart = apart ? __atomic_load_n(&apart->n, __ATOMIC_RELAXED) : 0;
    return t->flags & KW_IS_DATA ? n_apart : __atomic_load_n(&t->storage->version, __ATOMIC_RELAXED) - n_apart;
}

static inline void count_write(const kw_tensor *t) {
    data_writes *apart = t->flags & KW_IS_DATA ? kw_storage_slot(t->storage, layer.view) : NULL;
    if (apart) __atomic_fetch_add(&apart->n, 1, __ATOMIC_RELAXED);
    kw_storage_changed(t->storage);
}

kw_tensor *tensor_data(kw_scope *s, kw_tensor *t);

/* function.c */

kw_tensors record_computed(kw_scope *s, const kw_function *function, kw_object *state, kw_tensors inputs,
                           kw_tensors outputs);
kw_object *function_state_of(const node *n); /* NULL unless it is a custom function's. */

/* history.c */

void provide_history(kw_scope *s);

/* views.c */

/* Brings the history of a view up to date with its base's. Any other tensor is left as it is. */
void refresh_view(kw_scope *s, kw_tensor *t);
void forget_view(kw_scope *s, kw_tensor *t);

/* Records that `t` is the view of `args[0]` that `op` gives. */
void track_view(kw_scope *s, kw_tensor *t, const kw_op *op, kw_values args, bool is_one_of_many);

/* For an output of a custom function. A view of one of its inputs may not be written to with history, as that would
 * pass over the function. A view of anything else becomes a base. */
void seal_view(kw_scope *s, kw_tensor *t, kw_tensors inputs);

/* Whether `t`, or the base that a write to it would change, requires a gradient. */
bool write_needs_history(const kw_tensor *t);

/* Refuses a write with history to a leaf, a view of one, or a view that cannot be replayed. */
bool check_rewritable(kw_scope *s, const kw_tensor *t);

/* Gives a tensor that has been written to its new history, and so too its base. */
void rewrite_history(kw_scope *s, kw_tensor *t, edge history);

/* tensors.c */

void release_listeners(struct listener *first);

/* For a garbage collector: visits the state of each hook that nothing but `t` keeps alive, until a visit gives other
 * than 0. */
int visit_own_hooks(const kw_tensor *t, int (*visit)(kw_object *state, void *data), void *data);

/* set_history for a tensor that may have had one. A `.grad` that it retains follows it. */
void replace_history(kw_scope *s, kw_tensor *t, edge history);

/* These take a reference of the caller's to `grad`, and the first gives one back. */
kw_tensor *run_hooks(kw_scope *outer, edge at, kw_tensor *grad);
void accumulate_at(kw_scope *s, edge at, kw_tensor *grad);

/* The service's functions, by the names that it gives them. */
bool requires_grad(kw_scope *s, kw_tensor *t);
void set_requires_grad(kw_scope *s, kw_tensor *t, bool required);
const char *grad_fn_name(kw_scope *s, kw_tensor *t);
kw_tensor *tensor_grad(kw_scope *s, kw_tensor *t);
void set_tensor_grad(kw_scope *s, kw_tensor *t, kw_tensor *grad);
void retain_grad(kw_scope *s, kw_tensor *t);
kw_object *add_grad_hook(kw_scope *s, kw_tensor *t, kw_grad_hook hook, kw_object *state);
void remove_grad_hook(kw_scope *s, kw_object *handle);
void backward(kw_scope *outer, kw_tensors outputs, kw_tensors inputs, const kw_backward_options *given);
kw_tensors gradients(kw_scope *s, kw_tensors outputs, kw_tensors inputs, const kw_backward_options *given);
kw_tensors apply_function(kw_scope *outer, const kw_function *given, kw_object *state, kw_tensors inputs);

/* conform.c */

/* A tensor's metadata. It borrows from `t`, which may be NULL. */
kw_operand operand_of(const kw_tensor *t);

/* The gradient of `input`, summed over its broadcast dimensions, in its dtype and on its device. */
kw_tensor *conformed_grad(kw_scope *s, const kw_operand *input);

/* Zeros for `input`, of the same subclass as `grad`. */
kw_tensor *zero_grad_for(kw_scope *s, const kw_operand *input, kw_tensor *grad);
