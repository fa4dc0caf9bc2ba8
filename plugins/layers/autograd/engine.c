/* A backward pass. Nodes run on the calling thread, newest first: a node is newer than all that it depends on, so its
 * gradients are whole by its turn. The pass keeps its state to itself, so passes may nest and run at once. */
#include "node.h"
#include "shared/places.h"

#include <keyway/private/sized.h>
#include <string.h>

typedef struct task {
    node *node;
    kw_tensor **grads; /* Owned, one for each output. */
    bool is_wanted;    /* One of its outputs is an input of the pass, so its gradients stay to the end. */
    bool runs;
} task;

typedef struct pass {
    kw_backward_options options;
    bool fills_every_grad; /* No inputs were named. */
    task *tasks;           /* Newest first. */
    int64_t n_tasks;
    kw_operand *operands; /* Room for those of any one node. */
} pass;

typedef struct node_list {
    node **at;
    int64_t n, capacity;
} node_list;

static bool append(kw_scope *s, node_list *list, node *n) {
    if (list->n == list->capacity) {
        node **grown = kw_alloc(s, 2 * list->n + 32, sizeof *grown);
        if (!grown) return false;
        if (list->n > 0) memcpy(grown, list->at, list->n * sizeof *grown);
        *list = (node_list){grown, list->n, 2 * list->n + 32};
    }
    list->at[list->n++] = n;
    return true;
}

static void heap_push(kw_scope *s, node_list *heap, node *n) {
    if (!append(s, heap, n)) return;
    int64_t i = heap->n - 1;
    for (; i > 0 && heap->at[(i - 1) / 2]->sequence < n->sequence; i = (i - 1) / 2) heap->at[i] = heap->at[(i - 1) / 2];
    heap->at[i] = n;
}

static node *pop_newest(node_list *heap) {
    node *newest = heap->at[0], *last = heap->at[--heap->n];
    int64_t i = 0;
    for (int64_t child = 1; child < heap->n; i = child, child = 2 * i + 1) {
        if (child + 1 < heap->n && heap->at[child + 1]->sequence > heap->at[child]->sequence) child++;
        if (heap->at[child]->sequence <= last->sequence) break;
        heap->at[i] = heap->at[child];
    }
    heap->at[i] = last;
    return newest;
}

/* The nodes behind the outputs, newest first. None that is older than every input can lead to one. */
static node_list find_nodes(kw_scope *s, kw_tensors outputs, kw_tensors inputs) {
    uint64_t oldest = inputs.n > 0 ? UINT64_MAX : 0;
    for (int64_t i = 0; i < inputs.n; i++) {
        uint64_t sequence = history_of(inputs.at[i]).from->sequence;
        if (sequence < oldest) oldest = sequence;
    }
    node_list heap = {0}, found = {0};
    for (int64_t i = 0; i < outputs.n; i++) {
        node *root = history_of(outputs.at[i]).from;
        kw_hold(s, kw_object_value(root)); /* A hook may give the output another history. */
        heap_push(s, &heap, root);
    }
    while (heap.n > 0 && kw_ok(s)) {
        node *n = pop_newest(&heap);
        if (found.n > 0 && found.at[found.n - 1] == n) continue;
        append(s, &found, n);
        for (uint32_t i = 0; i < n->n_inputs; i++) {
            node *source = n->operands[i].source;
            if (source && source->sequence >= oldest) heap_push(s, &heap, source);
        }
    }
    return found;
}

static task *find_task(const pass *p, const node *n) {
    for (int64_t low = 0, high = n ? p->n_tasks : 0; low < high;) {
        task *middle = &p->tasks[(low + high) / 2];
        if (middle->node == n) return middle;
        if (middle->node->sequence > n->sequence) {
            low = middle - p->tasks + 1;
        } else {
            high = middle - p->tasks;
        }
    }
    return NULL;
}

/* The task of a node whose gradients the pass has a use for, or NULL. */
static task *find_taker(const pass *p, const node *n) {
    task *t = find_task(p, n);
    return t && (t->runs || t->is_wanted) ? t : NULL;
}

static void make_tasks(kw_scope *s, pass *p, node_list nodes) {
    size_t n_grads = 0, most_operands = 0;
    for (int64_t i = 0; i < nodes.n; i++) {
        n_grads += nodes.at[i]->n_outputs;
        if (nodes.at[i]->n_operands > most_operands) most_operands = nodes.at[i]->n_operands;
    }
    p->tasks = kw_alloc(s, nodes.n, sizeof *p->tasks);
    p->operands = kw_alloc(s, most_operands, sizeof *p->operands);
    kw_tensor **grads = kw_alloc(s, n_grads, sizeof *grads);
    for (; kw_ok(s) && p->n_tasks < nodes.n; grads += nodes.at[p->n_tasks++]->n_outputs) {
        p->tasks[p->n_tasks] = (task){nodes.at[p->n_tasks], grads, .runs = p->fills_every_grad};
    }
}

/* Only the nodes that lead to an input run. */
static void choose_tasks(pass *p, kw_tensors inputs) {
    for (int64_t i = 0; i < inputs.n; i++) {
        task *t = find_task(p, history_of(inputs.at[i]).from);
        if (t) t->is_wanted = true;
    }
    for (int64_t i = p->n_tasks - 1; i >= 0; i--) {
        task *t = &p->tasks[i];
        for (uint32_t j = 0; j < t->node->n_inputs && !t->runs; j++)
            t->runs = find_taker(p, t->node->operands[j].source);
    }
}

/* Takes the caller's reference to `grad`. */
static void deliver(kw_scope *s, kw_tensor **place, kw_tensor *grad) {
    if (!*place) {
        *place = grad;
        return;
    }
    bool is_sole;
    kw_tensor *before = kw_adopt(s, claim(s, *place, &is_sole));
    kw_adopt(s, grad);
    *place = kw_retain(is_sole && is_plain(s, grad) ? kw_add_(s, before, grad) : kw_add(s, before, grad));
    kw_scope_reset(s);
}

static void notify_listeners(kw_scope *s, const pass *p, task *t) {
    for (uint32_t i = 0; i < t->node->n_outputs; i++) {
        if (!t->grads[i]) continue;
        edge at = {t->node, i};
        t->grads[i] = run_hooks(s, at, t->grads[i]);
        if (!p->fills_every_grad) continue;
        kw_tensor *grad = t->grads[i];
        if (!t->node->kind->differentiate) t->grads[i] = NULL; /* A leaf may then keep it without a copy. */
        accumulate_at(s, at, t->grads[i] ? kw_retain(grad) : grad);
    }
}

/* Gives the scope the gradients of the outputs. False if all are zero. */
static bool take_output_grads(kw_scope *s, task *t, kw_operand *outputs) {
    bool has_any = false;
    for (uint32_t i = 0; i < t->node->n_outputs; i++) {
        if (!t->grads[i]) continue;
        has_any = true;
        outputs[i].grad = t->is_wanted ? t->grads[i] : kw_adopt(s, t->grads[i]);
        if (!t->is_wanted) t->grads[i] = NULL;
    }
    return has_any;
}

static void run_node(kw_scope *s, const pass *p, task *t) {
    node *n = t->node;
    kw_operand *operands = p->operands;
    describe_operands(n, operands);
    if (!take_output_grads(s, t, operands + n->n_inputs)) return;
    for (uint32_t i = 0; i < n->n_inputs; i++) operands[i].needs_grad = find_taker(p, n->operands[i].source);
    unpack_saved(s, n, operands, p->options.retain_graph);
    if (kw_ok(s)) n->kind->differentiate(s, n, operands);
    for (uint32_t i = 0; i < n->n_inputs; i++) {
        kw_operand *input = &operands[i];
        input->grad = kw_ok(s) && input->needs_grad && input->grad ? kw_retain(conformed_grad(s, input)) : NULL;
    }
    kw_scope_reset(s); /* Frees the saved tensors, and leaves no temporary to share memory with a gradient. */
    for (uint32_t i = 0; i < n->n_inputs; i++) {
        const operand *input = &n->operands[i];
        if (operands[i].grad) deliver(s, &find_task(p, input->source)->grads[input->output], operands[i].grad);
    }
}

static void run_tasks(kw_scope *outer, const pass *p) {
    kw_scope scope = kw_scope_within(outer), *s = &scope;
    for (task *t = p->tasks; t < p->tasks + p->n_tasks && kw_ok(s); t++) {
        if (t->node->listeners && (t->runs || t->is_wanted)) notify_listeners(s, p, t);
        if (t->runs && t->node->kind->differentiate) run_node(s, p, t);
        if (!kw_ok(s)) kw_error_context(s, "in the backward of %s", t->node->kind->name);
        kw_scope_reset(s);
    }
    kw_scope_close(s);
}

/* The gradient that output `i` starts with. */
static kw_tensor *seed(kw_scope *s, kw_tensor *output, kw_tensor *given, int64_t i) {
    bool is_complex = kw_dtype_kind(output->dtype) == KW_KIND_COMPLEX;
    if (!given) {
        (void)KW_CHECK(s, output->numel == 1 && !is_complex,
                       "output %" PRId64 " is %s; a gradient can be implicitly created only for real scalar outputs", i,
                       kw_tensor_text(s, output));
        return kw_ones_like(s, output);
    }
    bool fits = kw_same_ints(kw_sizes(given), kw_sizes(output)) &&
                (kw_dtype_kind(given->dtype) == KW_KIND_COMPLEX) == is_complex;
    if (!KW_CHECK(s, fits, "output %" PRId64 " is %s, but its gradient is %s", i, kw_tensor_text(s, output),
                  kw_tensor_text(s, given))) {
        return given;
    }
    kw_operand wanted = operand_of(output);
    wanted.grad = given;
    return conformed_grad(s, &wanted);
}

static void plant_seeds(kw_scope *outer, const pass *p, kw_tensors outputs) {
    kw_scope scope = kw_scope_within(outer), *s = &scope;
    kw_tensors given = p->options.grad_outputs;
    for (int64_t i = 0; i < outputs.n && kw_ok(s); i++) {
        edge root = history_of(outputs.at[i]);
        kw_tensor *grad = seed(s, outputs.at[i], given.n > 0 ? given.at[i] : NULL, i);
        deliver(s, &find_task(p, root.from)->grads[root.output], kw_retain(grad));
    }
    kw_scope_close(s);
}

static bool check_histories(kw_scope *s, kw_tensors tensors, const char *role) {
    for (int64_t i = 0; i < tensors.n && KW_CHECK(s, tensors.at[i], "%s %" PRId64 " is NULL", role, i); i++) {
        (void)KW_CHECK(s, requires_grad(s, tensors.at[i]),
                       "%s %" PRId64 ", %s, does not require grad and has no history", role, i,
                       kw_tensor_text(s, tensors.at[i]));
    }
    return kw_ok(s);
}

static kw_backward_options read_options(const kw_backward_options *given) {
    kw_backward_options options;
    READ_SIZED(options, given, allow_unused);
    options.retain_graph |= options.create_graph;
    return options;
}

/* Fills `answers` with a reference to the gradient of each input, or NULL. */
static void run_pass(kw_scope *outer, kw_tensors outputs, kw_tensors inputs, kw_backward_options options,
                     kw_tensor **answers) {
    kw_scope scope = kw_scope_within(outer), *s = &scope;
    pass p = {options, .fills_every_grad = inputs.n <= 0};
    int64_t n_given = options.grad_outputs.n;
    edge *wanted = kw_alloc(s, inputs.n, sizeof *wanted);
    if (KW_CHECK(s, n_given <= 0 || n_given == outputs.n, "there are %" PRId64 " outputs, but %" PRId64 " gradients",
                 outputs.n, n_given) &&
        check_histories(s, outputs, "output") && check_histories(s, inputs, "input")) {
        for (int64_t i = 0; i < inputs.n; i++) wanted[i] = history_of(inputs.at[i]);
        kw_set_grad_enabled(s, options.create_graph);
        kw_exclude(s, layer.function_hooks, true); /* They see only the calls that a user makes. */
        make_tasks(s, &p, find_nodes(s, outputs, inputs));
        choose_tasks(&p, inputs);
    }
    for (int64_t i = 0; i < inputs.n && kw_ok(s); i++) {
        if (find_task(&p, wanted[i].from)) continue;
        wanted[i].from = NULL;
        (void)KW_CHECK(s, options.allow_unused,
                       "input %" PRId64 ", %s, was not used in the graph; set allow_unused if "
                       "that is intended",
                       i, kw_tensor_text(s, inputs.at[i]));
    }
    plant_seeds(s, &p, outputs);
    run_tasks(s, &p);
    for (int64_t i = 0; i < inputs.n && kw_ok(s); i++) {
        const task *t = find_task(&p, wanted[i].from);
        answers[i] = t ? kw_retain(t->grads[wanted[i].output]) : NULL;
    }
    for (const task *t = p.tasks; t < p.tasks + p.n_tasks; t++) {
        for (uint32_t i = 0; i < t->node->n_outputs; i++) kw_release(t->grads[i]);
    }
    kw_scope_close(s);
}

kw_tensors gradients(kw_scope *s, kw_tensors outputs, kw_tensors inputs, const kw_backward_options *given) {
    kw_backward_options options = read_options(given);
    kw_tensor **answers =
        KW_CHECK(s, inputs.n > 0, "no inputs were given") ? kw_alloc(s, inputs.n, sizeof *answers) : NULL;
    if (!answers) return (kw_tensors){0};
    run_pass(s, outputs, inputs, options, answers);
    for (int64_t i = 0; i < inputs.n; i++) {
        if (answers[i]) kw_adopt(s, answers[i]);
        (void)KW_CHECK(s, answers[i] || options.allow_unused,
                       "input %" PRId64 ", %s, got no gradient; set allow_unused "
                       "if that is intended",
                       i, kw_tensor_text(s, inputs.at[i]));
    }
    return (kw_tensors){answers, kw_ok(s) ? inputs.n : 0};
}

void backward(kw_scope *outer, kw_tensors outputs, kw_tensors inputs, const kw_backward_options *given) {
    kw_scope scope = kw_scope_within(outer), *s = &scope;
    kw_backward_options options = read_options(given);
    options.allow_unused = true;
    kw_tensor **answers = kw_alloc(s, inputs.n, sizeof *answers);
    list_places places = inputs.n > 0 ? index_places(s, inputs, BY_TENSOR) : (list_places){0};
    run_pass(s, outputs, inputs, options, answers);
    kw_set_grad_enabled(s, options.create_graph);
    for (int64_t i = 0; answers && i < inputs.n; i++) {
        if (!answers[i] || first_place(places, inputs.at[i]) < i) {
            kw_release(answers[i]);
            continue;
        }
        retain_grad(s, inputs.at[i]);
        accumulate_at(s, history_of(inputs.at[i]), answers[i]);
    }
    kw_scope_close(s);
}
