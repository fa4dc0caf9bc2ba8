/* The kernel of prim::map: its checks, and the short way for dense operands of the loop's own type. */
#include "map.h"

#include "convert.h"
#include "walk.h"

static const uint8_t operand_counts[] = {
#define KW_EXPRESSION(NAME, operators, dtypes, inputs, parameters, ...) (inputs) + (parameters),
#include <keyway/expressions.def>
#undef KW_EXPRESSION
};

static bool is_all_bfloat16(const cpu_map *map) {
    bool all = map->out->dtype == KW_BFLOAT16 && (map->compute == KW_FLOAT32 || map->compute == KW_BFLOAT16);
    for (int64_t k = 0; all && k < map->operands.n; k++) {
        const kw_tensor *t = kw_tensor_at(map->operands.at[k], 0);
        all = !t || t->dim == 0 || t->dtype == KW_BFLOAT16;
    }
    return all;
}

static void choose_loops(cpu_map *map) {
    map->wide = map->compute == KW_BOOL && map->out->dtype == KW_BOOL ? KW_BOOL : cpu_wide_dtype(map->compute);
    bool is_apart = cpu_is_activation(map->expression) || cpu_takes_remainder(map->expression);
    map->element = is_all_bfloat16(map) && !is_apart ? KW_BFLOAT16 : map->wide;
    map->loops = cpu_loops_for(map->element);
}

const void *cpu_map_constant(const cpu_map *map, const void *at, kw_dtype dtype, _Complex double *room) {
    if (map->compute == map->wide) return dtype == map->wide ? at : cpu_load(room, map->wide, at, dtype, 0, 1);
    int64_t narrow;
    cpu_convert(&narrow, map->compute, at, dtype, 1);
    cpu_convert(room, map->wide, &narrow, map->compute, 1);
    return room;
}

typedef struct dense_run {
    const cpu_map *map;
    cpu_arrays arrays;
    _Complex double constants[KW_MAX_OPERANDS];
} dense_run;

static bool is_dense_like(const kw_tensor *t, const kw_tensor *out) {
    return t->dtype == out->dtype && t->numel == out->numel && kw_is_contiguous(t);
}

static bool plan_dense(const cpu_map *map, dense_run *run) {
    const kw_tensor *out = map->out;
    if (!cpu_map_takes(map, out->dtype) || !kw_is_contiguous(out)) return false;
    run->map = map;
    run->arrays.n = (int32_t)map->operands.n;
    run->arrays.constant = 0;
    for (int k = 0; k < run->arrays.n; k++) {
        const kw_value *operand = &map->operands.at[k];
        const kw_tensor *t = kw_tensor_at(*operand, 0);
        if (t && is_dense_like(t, out)) {
            run->arrays.at[k] = kw_data(t);
        } else if (!t || t->numel == 1) {
            run->arrays.at[k] =
                cpu_map_constant(map, cpu_operand_data(operand), cpu_operand_dtype(operand), &run->constants[k]);
            run->arrays.constant |= 1U << k;
        } else {
            return false;
        }
    }
    return true;
}

/* Threads split at multiples of this many elements, so that their vectors stay aligned. */
enum { PIECE = 64 };

static void run_pieces(void *context, int64_t begin, int64_t end) {
    const dense_run *run = context;
    const cpu_map *map = run->map;
    size_t skipped = begin * PIECE * kw_dtype_size(map->element);
    cpu_arrays arrays = run->arrays;
    for (int k = 0; k < arrays.n; k++) {
        if (!(arrays.constant >> k & 1)) arrays.at[k] = (const char *)arrays.at[k] + skipped;
    }
    int64_t n = cpu_min(end * PIECE, map->out->numel) - begin * PIECE;
    map->loops->run(map->expression, (char *)kw_data(map->out) + skipped, &arrays, n);
}

static bool has_zero(const cpu_map *map, const kw_value *divisor) {
    enum { BLOCK = 256 };
    kw_tensor *t = kw_tensor_at(*divisor, 0);
    cpu_walk walk;
    cpu_walk_init(&walk, t ? kw_sizes(t) : KW_NO_INTS, KW_TENSORS(t));
    walk.data[0] = (char *)cpu_operand_data(divisor);
    int64_t columns = walk.sizes[0], stride = walk.strides[0][0], narrow[BLOCK];
    cpu_cursor row;
    cpu_walk_seek(&walk, 1, &row, 0);
    for (int64_t rows = cpu_walk_count(&walk, 1); rows > 0; rows--, cpu_walk_next(&walk, 1, &row)) {
        for (int64_t i = 0; i < columns; i += BLOCK) {
            int64_t n = cpu_min(BLOCK, columns - i);
            const void *block =
                cpu_load(narrow, map->compute, row.at[0] + i * stride, cpu_operand_dtype(divisor), stride, n);
            uint8_t is_nonzero[BLOCK];
            cpu_convert(is_nonzero, KW_BOOL, block, map->compute, n);
            if (__builtin_memchr(is_nonzero, 0, n)) return true;
        }
    }
    return false;
}

static bool is_opaque(kw_dtype dtype) {
    return kw_dtype_kind(dtype) == KW_KIND_OPAQUE;
}

/* So the loops of int64 serve uint64 too. */
static bool ignores_sign(kw_expression e) {
    return e <= KW_EXPR_MUL || e == KW_EXPR_EQ || e == KW_EXPR_NE || (e >= KW_EXPR_ISNAN && e <= KW_EXPR_SHIFT_LEFT);
}

/* Opaque elements can only be copied as they are. */
static bool is_served(const cpu_map *map) {
    bool has_opaque = is_opaque(map->out->dtype) || is_opaque(map->compute);
    for (int64_t k = 0; k < map->operands.n; k++) has_opaque |= is_opaque(cpu_operand_dtype(&map->operands.at[k]));
    if (!has_opaque) return map->loops->has[map->expression];
    return map->expression == KW_EXPR_COPY && map->compute == map->out->dtype &&
           map->compute == cpu_operand_dtype(&map->operands.at[0]);
}

/* On a few elements, planning would cost more than the work. The commonest such call has nothing to plan. */
static bool run_if_small(const cpu_map *map) {
    const kw_tensor *out = map->out;
    bool is_float = out->dtype == KW_FLOAT32 || out->dtype == KW_FLOAT64;
    if (!is_float || map->compute != out->dtype || out->numel >= map->grain || !kw_is_contiguous(out)) return false;
    cpu_arrays arrays;
    arrays.constant = 0;
    for (arrays.n = 0; arrays.n < map->operands.n; arrays.n++) {
        const kw_value *operand = &map->operands.at[arrays.n];
        if (operand->tag != KW_TAG_TENSOR || !is_dense_like(operand->tensor, out)) return false;
        arrays.at[arrays.n] = kw_data(operand->tensor);
    }
    const cpu_loops *loops = cpu_loops_for(out->dtype);
    if (!loops->has[map->expression]) return false;
    loops->run(map->expression, kw_data(out), &arrays, out->numel);
    return true;
}

static void map(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    int64_t expression = kw_arg_int(c, 1);
    if (expression < 0 || expression >= CPU_N_EXPRESSIONS) {
        kw_decline(c);
        return;
    }
    cpu_map job = {kw_arg_tensor(c, 0), kw_arg_list(c, 3), (kw_expression)expression, kw_arg_dtype(c, 2)};
    int n_operands = operand_counts[expression];
    if (!KW_CHECK(s, job.operands.n == n_operands, "expression %" PRId64 " takes %d operands, not %" PRId64, expression,
                  n_operands, job.operands.n)) {
        return;
    }
    /* The rows from POW on are mostly transcendental, and several times the work. */
    job.grain = expression >= KW_EXPR_POW ? CPU_GRAIN / 4 : CPU_GRAIN;
    if (run_if_small(&job)) return;
    if (job.compute == KW_UINT64 && !ignores_sign(job.expression))
        return kw_fail(s, KW_UNSUPPORTED, "it is not computed in uint64");
    choose_loops(&job);
    if (!is_served(&job)) {
        kw_decline(c);
        return;
    }
    if (job.out->numel == 0) return;
    /* Before anything is written, so that a failed division in place leaves its target as it was. */
    if (kw_expression_divides(job.expression) && !kw_is_inexact(job.compute) && has_zero(&job, &job.operands.at[1])) {
        kw_fail(s, KW_INVALID, "integer division by zero in %s", kw_dtype_name(job.compute));
        return;
    }
    dense_run run;
    if (!job.loops || !plan_dense(&job, &run)) {
        cpu_map_tiles(&job);
    } else if (job.out->numel < job.grain) {
        job.loops->run(job.expression, kw_data(job.out), &run.arrays, job.out->numel);
    } else {
        cpu_parallel_for(cpu_ceil_div(job.out->numel, PIECE), job.grain / PIECE, run_pieces, &run);
    }
}

CPU_KERNELS({"prim::map", map});
