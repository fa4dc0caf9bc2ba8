/* A device that can only run graphs, as an NPU would. It has no kernels. It claims float32 matrix products, sums and
 * ReLUs, writes each subgraph as a listing for its compiler, and keeps the compiled code in the cache. */
#include <keyway/plugin.h>
#include <keyway/shapes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* What stands in for the hardware and its compiler. Instructions name their operands by register. */

enum { ADD, RELU, LINEAR, MM, ADDMM, NO_REGISTER = -1 };

typedef struct instruction {
    long opcode, out, a, b, c;
    long n_elements, width, depth;
    long a_row, a_step, b_column, b_step; /* The strides of a product's matrices. */
} instruction;

static float dot(const instruction *in, const float *a, const float *b) {
    float sum = 0;
    for (long k = 0; k < in->depth; k++) sum += a[k * in->a_step] * b[k * in->b_step];
    return sum;
}

static void execute(const instruction *in, float *const *registers) {
    float *out = registers[in->out];
    const float *a = registers[in->a];
    for (long i = 0; i < in->n_elements; i++) {
        long row = i / in->width, column = i % in->width;
        if (in->opcode == RELU) out[i] = a[i] < 0 ? 0 : a[i];
        if (in->opcode == ADD) out[i] = a[i] + registers[in->b][i];
        if (in->opcode >= LINEAR) out[i] = dot(in, a + row * in->a_row, registers[in->b] + column * in->b_column);
        if (in->c != NO_REGISTER) out[i] += registers[in->c][column];
    }
}

/* The slow part, on real hardware. A listing has the fields of one instruction on each line. */
static const void *assemble(kw_scope *s, const char *listing, size_t size) {
    long *code = kw_alloc(s, size, 1);
    char *rest = (char *)listing;
    for (size_t i = 0; code && i < size / sizeof *code; i++) code[i] = strtol(rest, &rest, 10);
    return code;
}

/* The backend. */

/* Offered as the service "npu", to show how seldom each happens. */
static struct {
    size_t struct_size;
    atomic_long n_assembled, n_loaded, n_runs;
} counts = {sizeof counts};

static int opcode_of(const kw_op *op) {
    static const char *const names[] = {"aten::add.Tensor", "aten::relu", "aten::linear", "aten::mm", "aten::addmm"};
    for (int i = 0; i < KW_COUNT(names); i++) {
        if (strcmp(kw_op_name(op), names[i]) == 0) return i;
    }
    return -1;
}

static bool claims(kw_scope *s, const kw_op *op, kw_values args) {
    int opcode = opcode_of(op);
    for (int64_t i = 0; i < args.n; i++) {
        const kw_tensor *t = kw_tensor_at(args.at[i], 0);
        bool may_have_gaps = t && t->dim == 2 && opcode >= LINEAR;
        if (t && (t->dtype != KW_FLOAT32 || t->dim == 0 || t->numel == 0 || !(may_have_gaps || kw_is_contiguous(t))))
            return false;
        if (kw_is_number(args.at[i]) && kw_as_float(args.at[i]) != 1) return false;
    }
    if (opcode == ADD) return kw_same_ints(kw_sizes(args.at[0].tensor), kw_sizes(args.at[1].tensor));
    if (opcode == ADDMM) return kw_same_ints(kw_sizes(args.at[0].tensor), KW_INTS(kw_size(s, args.at[2].tensor, 1)));
    if (opcode != LINEAR) return opcode >= 0;
    const kw_tensor *weight = args.at[1].tensor, *bias = args.at[2].tensor;
    return weight->dim == 2 && (!bias || kw_same_ints(kw_sizes(bias), KW_INTS(weight->sizes[0])));
}

/* A value of the graph has the register of its number. The constants have those that follow. */
typedef struct program {
    kw_object object;
    const kw_graph *graph; /* Retained, and the constants with it. */
    kw_device device;
    instruction *code;
    int64_t n_registers;
    const kw_tensor *constants[]; /* By register. */
} program;

static void destroy_program(kw_object *object) {
    kw_object_release((kw_graph *)((program *)object)->graph);
    free(((program *)object)->code);
}

static const kw_tensor *example_of(const program *p, int64_t value) {
    return kw_graph_value_example(p->graph, value).tensor;
}

static long register_for(program *p, const kw_node *node, int arg) {
    kw_value v = arg < node->args.n ? node->args.at[arg] : kw_none();
    if (v.tag != KW_TAG_TENSOR) return v.tag == KW_TAG_REF ? v.i : NO_REGISTER;
    p->constants[p->n_registers] = v.tensor;
    return p->n_registers++;
}

static const char *line_for(kw_scope *s, program *p, const kw_node *node) {
    int opcode = opcode_of(node->op), first = opcode == ADDMM; /* Whose bias comes before its matrices. */
    long a = register_for(p, node, first), b = register_for(p, node, first + 1),
         c = register_for(p, node, first ? 0 : 2);
    const kw_tensor *out = example_of(p, node->first_result), *x = p->constants[a] ?: example_of(p, a);
    const kw_tensor *y = opcode < LINEAR ? NULL : p->constants[b] ?: example_of(p, b);
    long depth = kw_size(s, x, -1), a_row = x->dim == 2 ? x->strides[0] : depth, a_step = x->strides[x->dim - 1];
    long b_column = y ? y->strides[opcode != LINEAR] : 0, b_step = y ? y->strides[opcode == LINEAR] : 0;
    return kw_format(s, "%d %ld %ld %ld %ld %ld %ld %ld %ld %ld %ld %ld\n", opcode, (long)node->first_result, a, b, c,
                     (long)out->numel, (long)kw_size(s, out, -1), depth, a_row, a_step, b_column, b_step);
}

/* The code depends on the listing and on the compiler, but not on the weights. */
static const void *code_for(kw_scope *s, const char *listing, size_t size) {
    const char *key = kw_format(s, "assembler 2\n%s", listing);
    size_t found_size = 0;
    const void *code = kw_program_cache_find(s, "npu", key, &found_size);
    if (code && found_size == size) {
        counts.n_loaded++;
        return code;
    }
    counts.n_assembled++;
    code = assemble(s, listing, size);
    kw_program_cache_store(s, "npu", key, code, size);
    return code;
}

static kw_object *compile(kw_scope *s, const kw_graph *graph, kw_device device) {
    static const kw_type type = {"NpuProgram", destroy_program};
    int64_t n_nodes = kw_graph_node_count(graph), n_values = kw_graph_value_count(graph);
    program *p = kw_object_new(s, &type, sizeof *p + (n_values + 3 * n_nodes) * sizeof *p->constants);
    if (!p) return NULL;
    p->graph = kw_object_retain((kw_graph *)graph);
    p->device = device;
    p->n_registers = n_values;

    const char *listing = "";
    for (int64_t i = 0; i < n_nodes; i++)
        listing = kw_format(s, "%s%s", listing, line_for(s, p, kw_graph_node(graph, i)));
    size_t size = n_nodes * sizeof(instruction);
    const void *code = code_for(s, listing, size);
    p->code = malloc(size);
    if (!p->code) kw_fail(s, KW_OUT_OF_MEMORY, "no memory for a program of %zu bytes", size);
    if (p->code && kw_ok(s)) memcpy(p->code, code, size);
    return &p->object;
}

static float *address_of(const kw_tensor *t) {
    return (float *)t->storage->memory + t->offset;
}

static kw_values run(kw_scope *s, kw_object *object, kw_values inputs) {
    const program *p = (const program *)object;
    kw_ints numbers = kw_graph_inputs(p->graph);
    kw_values wanted = kw_graph_outputs(p->graph);
    const kw_tensor **tensors = kw_alloc(s, p->n_registers, sizeof *tensors);
    float **registers = kw_alloc(s, p->n_registers, sizeof *registers);
    kw_value *outputs = kw_alloc(s, wanted.n, sizeof *outputs);
    if (!kw_ok(s)) return (kw_values){0};

    for (int64_t i = 0; i < inputs.n; i++) tensors[numbers.at[i]] = inputs.at[i].tensor;
    for (int64_t r = 0; r < p->n_registers; r++) {
        const kw_tensor *t = tensors[r] ?: p->constants[r];
        if (!t) t = kw_tensor_new(s, p->device, KW_FLOAT32, kw_sizes(example_of(p, r)), example_of(p, r)->strides);
        tensors[r] = t;
        registers[r] = address_of(t);
    }
    for (int64_t i = 0; i < kw_graph_node_count(p->graph) && kw_ok(s); i++) execute(&p->code[i], registers);
    for (int64_t i = 0; i < wanted.n; i++) outputs[i] = kw_tensor_value(tensors[wanted.at[i].i]);
    counts.n_runs++;
    return (kw_values){outputs, wanted.n};
}

static int32_t one_device(kw_scope *s) {
    (void)s;
    return 1;
}

static void *take_memory(kw_scope *s, int32_t index, size_t bytes) {
    (void)s, (void)index;
    return calloc(1, bytes);
}

static void give_memory(int32_t index, void *memory, size_t bytes) {
    (void)index, (void)bytes;
    free(memory);
}

static void transfer(kw_scope *s, kw_place to, kw_place from, size_t bytes) {
    (void)s;
    memmove((char *)to.memory + to.offset, (const char *)from.memory + from.offset, bytes);
}

static void init(kw_scope *s) {
    /* With plain_runs at 0, even a model's first run is compiled. */
    kw_add_backend(s, &(kw_backend){sizeof(kw_backend), .name = "npu", .count = one_device, .allocate = take_memory,
                                    .free = give_memory, .copy = transfer, .claims = claims, .compile = compile,
                                    .run = run, .plain_runs = 0});
    kw_provide(s, "npu", &counts);
}

KW_PLUGIN(.name = "npu", .init = init);
