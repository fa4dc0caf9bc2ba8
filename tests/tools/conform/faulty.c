/* A backend with the one fault that the variable FAULT names. Its streams put off a copy until they must run it,
 * so a missing wait always shows. */
#include <keyway/plugin.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct lazy_stream {
    struct {
        kw_place to, from;
        size_t bytes;
    } queue[64];
    int n;
} lazy_stream;

static bool has_fault(const char *name) {
    return strcmp(getenv("FAULT") ?: "", name) == 0;
}

static int32_t count(kw_scope *s) {
    if (has_fault("absent")) kw_fail(s, KW_DEVICE_ERROR, "the cable is unplugged");
    if (has_fault("start")) raise(SIGKILL);
    return 1;
}

static void *allocate(kw_scope *s, int32_t index, size_t bytes) {
    (void)index;
    void *memory = bytes < 1 << 30 ? calloc(1, bytes) : NULL;
    if (!memory) kw_fail(s, KW_OUT_OF_MEMORY, "it is full");
    return memory;
}

static void release(int32_t index, void *memory, size_t bytes) {
    (void)index, (void)bytes;
    free(memory);
}

static void drain(lazy_stream *stream) {
    for (int i = 0; i < stream->n; i++) {
        kw_place to = stream->queue[i].to, from = stream->queue[i].from;
        if (has_fault("copy_offset")) to.offset = 0;
        memmove((char *)to.memory + to.offset, (char *)from.memory + from.offset, stream->queue[i].bytes);
    }
    stream->n = 0;
}

static void copy(kw_scope *s, kw_place to, kw_place from, size_t bytes) {
    (void)s;
    lazy_stream *stream = to.stream ?: from.stream;
    stream->queue[stream->n].to = to;
    stream->queue[stream->n].from = from;
    stream->queue[stream->n++].bytes = bytes;
    if (to.index < 0 || from.index < 0 || stream->n == KW_COUNT(stream->queue)) drain(stream);
}

static void *open_stream(kw_scope *s, int32_t index) {
    return allocate(s, index, sizeof(lazy_stream));
}

static void synchronize(kw_scope *s, void *stream) {
    (void)s;
    if (!has_fault("sync")) drain(stream);
}

static float *element(const kw_tensor *t, int64_t i, bool is_input) {
    int64_t at = is_input && has_fault("offset") ? 0 : t->offset;
    if (is_input && has_fault("strides")) return (float *)t->storage->memory + at + i;
    for (int d = t->dim - 1; d >= 0; d--) {
        at += i % t->sizes[d] * t->strides[d];
        i /= t->sizes[d];
    }
    return (float *)t->storage->memory + at;
}

static void neg(kw_call *c) {
    const kw_tensor *x = kw_arg_tensor(c, 0);
    if (x->dtype != KW_FLOAT32) return kw_decline(c);
    if (has_fault("crash") && x->numel == 0) raise(SIGKILL);
    if (has_fault("hang") && x->numel == 0) pause();
    if (has_fault("error")) kw_fail(kw_call_scope(c), KW_DEVICE_ERROR, "a <bad> & \"odd\"\x01 launch");
    if (!kw_allocate_results(c)) return;
    kw_synchronize(kw_call_scope(c), x->device); /* A copy into x may be waiting. */
    for (int64_t i = 0; i < x->numel; i++) *element(kw_result(c, 0), i, false) = -*element(x, i, true);
}

/* Only a long sum shows the fault, as the result has 16 bits anyway. */
static void sum(kw_call *c) {
    const kw_tensor *x = kw_arg_tensor(c, 0);
    if (x->dtype != KW_FLOAT16 || kw_arg_given(c, 1) || !kw_is_contiguous(x)) return kw_decline(c);
    if (!kw_allocate_results(c)) return;
    float total = 0;
    for (int64_t i = 0; i < x->numel; i++) {
        total += kw_float16_to_float(((const uint16_t *)x->storage->memory)[x->offset + i]);
        if (has_fault("accumulator")) total = kw_float16_to_float(kw_float_to_float16(total));
    }
    *(uint16_t *)kw_result(c, 0)->storage->memory = kw_float_to_float16(total);
}

static void mm(kw_call *c) {
    const kw_tensor *a = kw_arg_tensor(c, 0), *b = kw_arg_tensor(c, 1);
    if (a->dtype != KW_FLOAT32) return kw_decline(c);
    if (!kw_allocate_results(c)) return;
    kw_synchronize(kw_call_scope(c), a->device);
    int64_t depth = b->sizes[0], width = b->sizes[1];
    int64_t n_terms = has_fault("last_term") && depth >= 128 && width >= 64 ? depth - 1 : depth;
    for (int64_t i = 0; i < kw_result(c, 0)->numel; i++) {
        double total = 0;
        for (int64_t k = 0; k < n_terms; k++)
            total += *element(a, i / width * depth + k, false) * *element(b, k * width + i % width, false);
        *element(kw_result(c, 0), i, false) = (float)total;
    }
}

static bool claims(kw_scope *s, const kw_op *op, kw_values args) {
    (void)args;
    return op == kw_find_op(s, "aten::relu") || op == kw_find_op(s, "aten::add.Tensor");
}

static kw_object *compile(kw_scope *s, const kw_graph *graph, kw_device device) {
    (void)device;
    kw_defer(s, kw_object_release, kw_object_retain((kw_graph *)graph));
    return (kw_object *)graph;
}

/* With its fault, a ReLU of a value of the graph's own works in place, although that may be needed again. */
static kw_values run(kw_scope *s, kw_object *program, kw_values inputs) {
    const kw_graph *graph = (const kw_graph *)program;
    kw_values wanted = kw_graph_outputs(graph);
    kw_value *values = kw_alloc(s, kw_graph_value_count(graph), sizeof *values),
             *outputs = kw_alloc(s, wanted.n, sizeof *outputs);
    for (int64_t i = 0; i < inputs.n && kw_ok(s); i++) values[kw_graph_inputs(graph).at[i]] = inputs.at[i];
    for (int64_t i = 0; i < kw_graph_node_count(graph) && kw_ok(s); i++) {
        const kw_node *node = kw_graph_node(graph, i);
        kw_value args[3], first = node->args.at[0];
        for (int64_t j = 0; j < node->args.n; j++)
            args[j] = node->args.at[j].tag == KW_TAG_REF ? values[node->args.at[j].i] : node->args.at[j];
        kw_dispatch(s, node->op, args, node->args.n, &values[node->first_result], 1);
        if (has_fault("live_value") && node->args.n == 1 && first.tag == KW_TAG_REF && first.i >= inputs.n)
            kw_relu_(s, args[0].tensor);
    }
    for (int64_t i = 0; i < wanted.n && kw_ok(s); i++) outputs[i] = values[wanted.at[i].i];
    return (kw_values){outputs, kw_ok(s) ? wanted.n : 0};
}

/* There is one rank. */
static void all_reduce(kw_call *c) {
    kw_return(c, kw_mul_scalar(kw_call_scope(c), kw_arg_tensor(c, 0), kw_int(has_fault("twice") ? 2 : 1)));
}

static void wait_tensor(kw_call *c) {
    kw_return(c, kw_alias(kw_call_scope(c), kw_arg_tensor(c, 0)));
}

static void init(kw_scope *s) {
    uint64_t dtypes = 1 << KW_FLOAT32 | 1 << KW_FLOAT16 | 1 << KW_INT64 | 1 << KW_BOOL;
    kw_backend backend = {sizeof backend,
                          "faulty",
                          NULL,
                          dtypes,
                          count,
                          allocate,
                          release,
                          copy,
                          open_stream,
                          synchronize,
                          .claims = claims,
                          .compile = compile,
                          .run = run};
    kw_key key = kw_add_backend(s, &backend);
    kw_register_kernel(s, "_c10d_functional::all_reduce", key, all_reduce);
    kw_register_kernel(s, "_c10d_functional::wait_tensor", key, wait_tensor);
    kw_register_kernel(s, "aten::mm", key, mm);
    kw_register_kernel(s, "aten::neg", key, neg);
    kw_register_kernel(s, "aten::sum", key, sum);
}

KW_PLUGIN(.name = "faulty", .init = init);
