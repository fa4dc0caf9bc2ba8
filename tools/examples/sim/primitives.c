/* The ten primitives of <keyway/primitives.h>, written to be read. One kernel describes any of their calls and
 * queues it; the functions before it are what the device then runs. */
#include "sim.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_OPERANDS = 3 + KW_MAX_OPERANDS };

/* An argument as the device gets it: a tensor's address and geometry, or else a number. */
typedef struct operand {
    bool is_tensor;
    kw_value number;
    char *data;
    kw_dtype dtype;
    int dim;
    int64_t numel, sizes[KW_MAX_DIMS], steps[KW_MAX_DIMS]; /* The steps are in bytes. */
} operand;

typedef struct launch {
    job job;
    int n_args;
    operand args[MAX_OPERANDS]; /* In the schema's order, with map's list spread out. */
} launch;

typedef int64_t position[KW_MAX_DIMS];

/* Moves `at` on in row-major order, along the dimensions in `dims`. False, and back at the start, after the last. */
static bool advance(position at, const operand *t, uint64_t dims) {
    for (int d = t->dim - 1; d >= 0; d--) {
        if (!(dims >> d & 1)) continue;
        if (++at[d] < t->sizes[d]) return true;
        at[d] = 0;
    }
    return false;
}

#define ALL_DIMS (~UINT64_C(0))
#define ALL_BUT(dim) (~(UINT64_C(1) << (dim)))
#define FOR_EACH(at, t, dims) for (bool more_##at = (t)->numel > 0; more_##at; more_##at = advance(at, t, dims))

static char *address(const operand *t, const position at) {
    char *element = t->data;
    for (int d = 0; d < t->dim; d++) element += at[d] * t->steps[d];
    return element;
}

static kw_value get(const operand *t, const position at) {
    return t->is_tensor ? load(t->dtype, address(t, at)) : t->number;
}

static kw_value get_as(const operand *t, const position at, kw_dtype dtype) {
    return t->is_tensor && t->dtype == dtype ? get(t, at) : convert(get(t, at), dtype);
}

static void set(const operand *t, const position at, kw_value number) {
    kw_store_element(t->dtype, address(t, at), number);
}

/* Lines a tensor's dimensions up with the last ones of `out`. */
static void broadcast(operand *t, const operand *out) {
    int added = out->dim - t->dim;
    for (int d = out->dim - 1; d >= 0; d--)
        t->steps[d] = d >= added && t->sizes[d - added] > 1 ? t->steps[d - added] : 0;
    t->dim = out->dim;
}

static void map(job *running) {
    launch *l = (launch *)running;
    operand *out = &l->args[0], *inputs = &l->args[3];
    kw_expression expression = (kw_expression)l->args[1].number.i;
    kw_dtype compute = (kw_dtype)l->args[2].number.i;
    bool divides_integers = kw_expression_divides(expression) && kw_dtype_kind(compute) != KW_KIND_FLOAT;
    for (int i = 0; i < l->n_args - 3; i++) broadcast(&inputs[i], out);
    position at = {0};
    kw_value x[KW_MAX_OPERANDS] = {0};
    FOR_EACH(at, out, ALL_DIMS) {
        for (int i = 0; i < l->n_args - 3; i++) x[i] = get_as(&inputs[i], at, compute);
        if (divides_integers && x[1].i == 0) return fail_later(running, "an integer was divided by zero");
        set(out, at, evaluate(expression, compute, x));
    }
}

static void iota(job *running) {
    const operand *out = ((launch *)running)->args;
    position at = {0};
    FOR_EACH(at, out, ALL_DIMS) set(out, at, kw_int(at[0]));
}

static void philox(uint64_t key, uint64_t counter, uint32_t words[4]) {
    uint32_t k0 = (uint32_t)key, k1 = (uint32_t)(key >> 32);
    memcpy(words, (uint32_t[]){(uint32_t)counter, (uint32_t)(counter >> 32), 0, 0}, 4 * sizeof *words);
    for (int round = 0; round < 10; round++, k0 += 0x9E3779B9, k1 += 0xBB67AE85) {
        uint64_t p = UINT64_C(0xD2511F53) * words[0], q = UINT64_C(0xCD9E8D57) * words[2];
        uint32_t next[] = {(uint32_t)(q >> 32) ^ words[1] ^ k0, (uint32_t)q, (uint32_t)(p >> 32) ^ words[3] ^ k1,
                           (uint32_t)p};
        memcpy(words, next, sizeof next);
    }
}

static void random_words(job *running) {
    const operand *args = ((launch *)running)->args;
    position at = {0};
    FOR_EACH(at, args, ALL_DIMS) {
        uint32_t words[4];
        philox(args[1].number.i, args[2].number.i + at[0] / 2, words);
        const uint32_t *half = &words[at[0] % 2 * 2];
        set(args, at, kw_int((int64_t)((uint64_t)half[1] << 32 | half[0])));
    }
}

static bool is_nan(kw_value x) {
    return x.tag == KW_TAG_FLOAT && isnan(x.f);
}

/* NaN is the largest. */
static int compare(kw_value a, kw_value b) {
    if (is_nan(a) || is_nan(b)) return is_nan(a) - is_nan(b);
    return a.tag == KW_TAG_FLOAT ? (a.f > b.f) - (a.f < b.f) : (a.i > b.i) - (a.i < b.i);
}

static bool beats(kw_reduction reduction, kw_value challenger, kw_value best) {
    if (is_nan(best) || is_nan(challenger)) return !is_nan(best);
    return compare(challenger, best) == (reduction == KW_REDUCE_MAX ? 1 : -1);
}

/* Floats accumulate in double precision. */
static kw_value combine(kw_reduction reduction, kw_value a, kw_value b) {
    bool is_float = a.tag == KW_TAG_FLOAT;
    if (reduction == KW_REDUCE_SUM) return is_float ? kw_float(a.f + b.f) : kw_int(a.i + b.i);
    if (reduction == KW_REDUCE_PRODUCT) return is_float ? kw_float(a.f * b.f) : kw_int(a.i * b.i);
    return reduction == KW_REDUCE_REPLACE || beats(reduction, b, a) ? b : a;
}

static kw_value identity(kw_reduction reduction, kw_dtype dtype) {
    bool is_max = reduction == KW_REDUCE_MAX;
    if (!is_max && reduction != KW_REDUCE_MIN) return convert(kw_int(reduction == KW_REDUCE_PRODUCT), dtype);
    if (kw_dtype_kind(dtype) == KW_KIND_FLOAT) return kw_float(is_max ? -INFINITY : INFINITY);
    if (!kw_dtypes[dtype].is_signed) return convert(kw_int(is_max ? 0 : -1), dtype);
    int64_t largest = INT64_MAX >> (64 - 8 * kw_dtype_size(dtype));
    return kw_int(is_max ? -largest - 1 : largest);
}

static void reduce(job *running) {
    const operand *out = ((launch *)running)->args, *input = out + 2;
    kw_reduction reduction = (kw_reduction)out[1].number.i;
    uint64_t reduced = 0;
    for (int d = 0; d < out->dim; d++) reduced |= (uint64_t)(out->sizes[d] == 1) << d;
    position at = {0};
    for (bool more = out->numel > 0; more; more = advance(at, out, ~reduced)) {
        kw_value total = identity(reduction, out->dtype);
        FOR_EACH(at, input, reduced) total = combine(reduction, total, get_as(input, at, out->dtype));
        set(out, at, total);
    }
}

static void arg_reduce(job *running) {
    const operand *values = ((launch *)running)->args, *indices = values + 1, *input = values + 3;
    kw_reduction reduction = (kw_reduction)values[2].number.i;
    int64_t dim = values[4].number.i;
    position at = {0};
    FOR_EACH(at, input, ALL_BUT(dim)) {
        kw_value best = get(input, at);
        int64_t index = 0;
        while (advance(at, input, ~ALL_BUT(dim))) {
            if (!beats(reduction, get(input, at), best)) continue;
            best = get(input, at);
            index = at[dim];
        }
        set(values, at, best);
        set(indices, at, kw_int(index));
    }
}

static void scan(job *running) {
    const operand *out = ((launch *)running)->args, *input = out + 2;
    kw_reduction reduction = (kw_reduction)out[1].number.i;
    int64_t dim = out[3].number.i;
    position at = {0};
    FOR_EACH(at, out, ALL_BUT(dim)) {
        kw_value total = identity(reduction, out->dtype);
        FOR_EACH(at, out, ~ALL_BUT(dim)) {
            total = combine(reduction, total, get_as(input, at, out->dtype));
            set(out, at, total);
        }
    }
}

typedef struct sorted {
    kw_value value;
    int64_t index;
    int direction;
} sorted;

static int in_order(const void *first, const void *second) {
    const sorted *a = first, *b = second;
    return a->direction * compare(a->value, b->value) ?: (a->index > b->index) - (a->index < b->index);
}

static void sort(job *running) {
    const operand *values = ((launch *)running)->args, *indices = values + 1, *input = values + 2;
    int64_t dim = values[3].number.i;
    int direction = values[4].number.i ? -1 : 1;
    sorted *line = calloc(input->sizes[dim] + 1, sizeof *line);
    if (!line) return fail_later(running, "there is no room to sort %" PRId64 " elements", input->sizes[dim]);
    position at = {0};
    FOR_EACH(at, input, ALL_BUT(dim)) {
        FOR_EACH(at, input, ~ALL_BUT(dim)) line[at[dim]] = (sorted){get(input, at), at[dim], direction};
        qsort(line, input->sizes[dim], sizeof *line, in_order);
        FOR_EACH(at, input, ~ALL_BUT(dim)) {
            set(values, at, line[at[dim]].value);
            set(indices, at, kw_int(line[at[dim]].index));
        }
    }
    free(line);
}

static kw_value dot(const operand *a, const operand *b, const position at, kw_value total) {
    const char *x = address(a, (position){at[0], at[1], 0}), *y = address(b, (position){at[0], 0, at[2]});
    for (int64_t k = 0; k < a->sizes[2]; k++, x += a->steps[2], y += b->steps[1]) {
        if (a->dtype == KW_FLOAT32) {
            total.f += (double)*(const float *)x * *(const float *)y;
        } else {
            total = combine(KW_REDUCE_SUM, total, combine(KW_REDUCE_PRODUCT, load(a->dtype, x), load(b->dtype, y)));
        }
    }
    return total;
}

static void matmul(job *running) {
    const operand *out = ((launch *)running)->args;
    bool accumulates = out[3].number.i;
    kw_value zero = identity(KW_REDUCE_SUM, out->dtype);
    position at = {0};
    FOR_EACH(at, out, ALL_DIMS) set(out, at, dot(&out[1], &out[2], at, accumulates ? get(out, at) : zero));
}

/* The element of `t` at `at`, but with index[at] in the dimension `dim`. NULL if that is out of range. */
static char *indexed(job *running, const operand *t, position at, int64_t dim, const operand *index) {
    int64_t i = get(index, at).i;
    if (i >= 0 && i < t->sizes[dim]) return address(t, at) + (i - at[dim]) * t->steps[dim];
    fail_later(running, "the index %" PRId64 " is out of range for a dimension of size %" PRId64, i, t->sizes[dim]);
    return NULL;
}

static void gather(job *running) {
    const operand *out = ((launch *)running)->args, *input = out + 1, *index = out + 3;
    position at = {0};
    FOR_EACH(at, out, ALL_DIMS) {
        const char *element = indexed(running, input, at, out[2].number.i, index);
        if (!element) return;
        memcpy(address(out, at), element, kw_dtype_size(out->dtype));
    }
}

static void scatter(job *running) {
    const operand *out = ((launch *)running)->args, *source = out + 2, *index = out + 4;
    kw_reduction reduction = (kw_reduction)out[1].number.i;
    position at = {0};
    FOR_EACH(at, index, ALL_DIMS) {
        char *element = indexed(running, out, at, out[3].number.i, index);
        if (!element) return;
        kw_store_element(out->dtype, element, combine(reduction, load(out->dtype, element), get(source, at)));
    }
}

/* The device holds every dtype, but computes only with the real ones up to bfloat16. */
static bool is_left_to_cpu(kw_value v) {
    if (v.tag != KW_TAG_TENSOR && v.tag != KW_TAG_DTYPE) return v.tag == KW_TAG_COMPLEX;
    kw_dtype dtype = v.tag == KW_TAG_TENSOR ? v.tensor->dtype : (kw_dtype)v.i;
    return dtype > KW_BFLOAT16 || kw_dtype_kind(dtype) == KW_KIND_COMPLEX;
}

/* The work keeps no tensor alive: the allocator gives freed memory only to later work on the same stream. */
static bool add_operand(launch *l, kw_value v) {
    operand *to = &l->args[l->n_args++];
    *to = (operand){.number = v};
    if (v.tag != KW_TAG_TENSOR) return !is_left_to_cpu(v);
    const kw_tensor *t = v.tensor;
    *to = (operand){.is_tensor = true, .dtype = t->dtype, .dim = t->dim, .numel = t->numel};
    if (t->numel > 0) to->data = device_address(t->storage->memory) + kw_byte_offset(t);
    for (int d = 0; d < t->dim; d++) {
        to->sizes[d] = t->sizes[d];
        to->steps[d] = t->strides[d] * (int64_t)kw_dtype_size(t->dtype);
    }
    return !is_left_to_cpu(v);
}

typedef struct primitive {
    const char *op;
    void (*run)(job *running);
} primitive;

/* `scatter` rounds at every step, but 16-bit floats must be rounded once. */
static bool scatter_loses_precision(const kw_call *c) {
    kw_dtype dtype = kw_arg_tensor(c, 0)->dtype;
    return (dtype == KW_FLOAT16 || dtype == KW_BFLOAT16) && kw_arg_int(c, 1) <= KW_REDUCE_PRODUCT;
}

static void launch_primitive(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    launch l;
    l.job = (job){.run = ((const primitive *)c->data)->run};
    l.n_args = 0;
    bool is_supported = l.job.run != map || is_known_expression(kw_arg_int(c, 1));
    if (l.job.run == scatter && scatter_loses_precision(c)) is_supported = false;
    for (int i = 0; i < c->n_args; i++) {
        kw_values items = c->args[i].tag == KW_TAG_LIST ? kw_arg_list(c, i) : (kw_values){&c->args[i], 1};
        for (int64_t j = 0; j < items.n; j++) is_supported &= add_operand(&l, items.at[j]);
    }
    if (!is_supported) return kw_decline(c);
    const kw_stream *stream = kw_current_stream(s, kw_arg_tensor(c, 0)->device);
    enqueue(s, stream->handle, &l.job, offsetof(launch, args) + l.n_args * sizeof(operand));
}

void register_primitives(kw_scope *s, kw_key key) {
    static const primitive primitives[] = {
        {"prim::map", map},         {"prim::iota", iota},     {"prim::random", random_words},
        {"prim::reduce", reduce},   {"prim::scan", scan},     {"prim::arg_reduce", arg_reduce},
        {"prim::sort", sort},       {"prim::matmul", matmul}, {"prim::gather", gather},
        {"prim::scatter", scatter},
    };
    for (const primitive *p = primitives; p < primitives + KW_COUNT(primitives); p++) {
        kw_register(
            s,
            &(kw_kernel_spec){
                .struct_size = sizeof(kw_kernel_spec), .op = p->op, .key = key, .kernel = launch_primitive, .data = p});
    }
}
