/* Attention, for a block of one head's queries at a time, so that the scores stay in the cache. */
#include "attention.h"

static cpu_factor factor_of(const attention *a, const kw_tensor *t, int64_t head, bool is_transposed) {
    int64_t row = cpu_stride_back(t, 2), column = cpu_size_back(t, 1) == 1 ? 1 : cpu_stride_back(t, 1);
    return (cpu_factor){head_of(a, t, head, 0).at, t->dtype, is_transposed ? column : row,
                        is_transposed ? row : column};
}

/* What a thread's scratch memory has. */
typedef struct workspace {
    const char **sources; /* Of the packed keys, and of the packed values. */
    void *products;
    float *keys, *values, *queries, *scores, *mask_row, *totals;
    size_t bytes;
} workspace;

static workspace lay_out(const attention *a, char *scratch) {
    workspace w = {(const char **)scratch, scratch + CPU_CACHE_LINE,
                   .bytes = CPU_CACHE_LINE + CPU_PRODUCT_SCRATCH_BYTES};
    float **parts[] = {&w.keys, &w.values, &w.queries, &w.scores, &w.mask_row, &w.totals};
    const int64_t sizes[] = {a->packs * cpu_round_up(a->n_keys, PANEL) * a->depth,
                             a->packs * a->n_keys * cpu_round_up(a->width, PANEL),
                             a->block_rows * a->depth,
                             a->block_rows * a->score_row,
                             a->n_keys,
                             a->block_rows};
    for (int i = 0; i < KW_COUNT(parts); i++) {
        *parts[i] = scratch ? (float *)(scratch + w.bytes) : NULL;
        w.bytes += cpu_round_up(sizes[i] * (int64_t)sizeof(float), CPU_CACHE_LINE);
    }
    return w;
}

static cpu_factor packed(cpu_factor b, int64_t rows, int64_t columns, float *to, const char **source) {
    if (*source != b.at) CPU_VARIANT(cpu_pack_block)(to, &b, rows, columns);
    *source = b.at;
    return (cpu_factor){(const char *)to, KW_FLOAT32, .packed_rows = rows,
                        .packed_columns = cpu_round_up(columns, PANEL)};
}

/* Some queries of one head, and the keys that any of them may see. */
typedef struct block {
    int64_t head, first, rows, n_keys;
} block;

static void score(const attention *a, const block *b, const workspace *w) {
    cpu_plane query = head_of(a, a->query, b->head, b->first);
    for (int64_t i = 0; i < b->rows; i++) {
        float *to = &w->queries[i * a->depth];
        const float *from =
            cpu_load(to, KW_FLOAT32, query.at + i * query.row_stride, a->query->dtype, query.stride, a->depth);
#pragma omp simd
        for (int64_t k = 0; k < a->depth; k++) to[k] = from[k] * a->scale;
    }
    cpu_product product = {b->rows,
                           b->n_keys,
                           a->depth,
                           {w->scores, a->score_row, 1},
                           {w->queries, a->depth, 1},
                           factor_of(a, a->key, b->head, true)};
    if (a->packs) {
        product.b = packed(product.b, a->depth, a->n_keys, w->keys, &w->sources[0]);
        product.n = cpu_round_up(b->n_keys, LANES);
    }
    cpu_multiply_alone(&product, w->products);
    if (!a->scoring) return;
    cpu_plane scores = {(char *)w->scores, sizeof(float), a->score_row * (int64_t)sizeof(float)};
    cpu_plane planes[KW_MAX_FUSED_TENSORS + 1] = {scores, scores};
    for (int64_t k = 1; k < a->scoring->operands.n; k++)
        planes[k + 1] = head_of(a, a->scoring->operands.at[k].tensor, b->head, b->first);
    cpu_map_part(a->scoring, planes, b->rows, b->n_keys);
}

/* The weights are divided by their totals only once they have been applied, when there are fewer numbers. */
static void weigh(const attention *a, const block *b, const workspace *w) {
    cpu_plane mask = a->mask ? head_of(a, a->mask, b->head, b->first) : (cpu_plane){0};
    for (int64_t i = 0; i < b->rows; i++) {
        float *row = &w->scores[i * a->score_row];
        int64_t seen = a->is_causal ? cpu_min(b->first + i + 1, b->n_keys) : b->n_keys,
                padded = cpu_round_up(seen, LANES);
        if (a->mask) add_mask(row, seen, a->mask->dtype, mask.at + i * mask.row_stride, mask.stride, w->mask_row);
        vec_store(row + padded - LANES, vec_load_first(row + padded - LANES, seen - (padded - LANES), -INFINITY));
        w->totals[i] = row_peak(row, padded);
        for (int64_t j = padded; j < b->n_keys; j += LANES) vec_store(row + j, vec_splat(0));
    }
    for (int64_t i = 0; i < b->rows; i++) {
        float *row = &w->scores[i * a->score_row], peak = w->totals[i];
        int64_t seen = a->is_causal ? cpu_min(b->first + i + 1, b->n_keys) : b->n_keys;
        w->totals[i] =
            exponentiate_row(row, row, cpu_round_up(seen, LANES), a->is_safe && peak == -INFINITY ? 0 : peak);
        if (!a->divisors) continue;
        int64_t n_heads = cpu_size_back(a->out, 3), query = b->head / n_heads * cpu_size_back(a->out, 2) + b->first + i;
        a->divisors[query * n_heads + b->head % n_heads] = peak == -INFINITY ? 0 : peak + logf(w->totals[i]);
    }
}

static void mix_values(const attention *a, const block *b, const workspace *w) {
    cpu_matrix out = {(float *)head_of(a, a->out, b->head, b->first).at, cpu_stride_back(a->out, 2), 1};
    cpu_product product = {
        b->rows, a->width, b->n_keys, out, {w->scores, a->score_row, 1}, factor_of(a, a->value, b->head, false)};
    if (a->packs) product.b = packed(product.b, a->n_keys, a->width, w->values, &w->sources[1]);
    cpu_multiply_alone(&product, w->products);
    for (int64_t i = 0; i < b->rows; i++, out.at += out.row) {
        float scale = w->totals[i] == 0 ? 0 : 1 / w->totals[i];
        for (int64_t j = 0; j < a->width; j += LANES)
            vec_store_first(out.at + j, a->width - j, vec_load_first(out.at + j, a->width - j, 0) * scale);
    }
}

static int64_t keys_of_block(const attention *a, const block *b) {
    cpu_plane row = head_of(a, a->mask, b->head, b->first + b->rows - 1);
    int64_t reached = 1;
    for (int64_t i = 0; i < b->rows && reached < b->n_keys; i++, row.at -= row.row_stride)
        reached = cpu_max(reached, keys_reached(a, row, b->n_keys));
    return reached;
}

static void attend_blocks(void *context, int64_t begin, int64_t end, void *scratch) {
    const attention *a = context;
    workspace w = lay_out(a, scratch);
    for (int64_t i = begin; i < end; i++) {
        block b = {i / a->blocks_in_head, i % a->blocks_in_head * a->block_rows};
        b.rows = cpu_min(a->block_rows, cpu_size_back(a->out, 2) - b.first);
        b.n_keys = a->is_causal ? cpu_min(b.first + b.rows, a->n_keys) : a->n_keys;
        if (a->mask) b.n_keys = keys_of_block(a, &b);
        score(a, &b, &w);
        weigh(a, &b, &w);
        mix_values(a, &b, &w);
    }
}

/* The call starts with (query, key, value), and its result is allocated. */
static void attend(kw_call *c, attention *a) {
    enum { BLOCK_FLOATS = 36 << 10, FEWEST_ROWS = 60, MOST_ROWS = 96, MOST_CAUSAL_ROWS = 48, UNPACKED_ROWS = 4 };
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *out = kw_result(c, 0);
    a->out = cpu_target(s, out, KW_FLOAT32, cpu_stride_back(out, 1) <= 1);
    a->query = kw_arg_tensor(c, 0);
    a->key = kw_arg_tensor(c, 1);
    a->value = kw_arg_tensor(c, 2);
    a->n_keys = cpu_size_back(a->key, 2);
    a->depth = cpu_size_back(a->key, 1);
    a->width = cpu_size_back(out, 1);
    int64_t n_queries = cpu_size_back(out, 2);
    if (CPU_VARIANT(cpu_attend_few_queries)(s, a)) return cpu_assign(s, out, a->out);
    a->packs = n_queries > UNPACKED_ROWS;
    a->score_row = cpu_round_up(a->n_keys, 2 * CPU_CACHE_LINE / sizeof(float)) + CPU_CACHE_LINE / sizeof(float);
    int64_t most_rows = cpu_min(
        cpu_max(BLOCK_FLOATS / a->score_row, FEWEST_ROWS),
        a->is_causal || (a->mask && cpu_stride_back(a->mask, 2) && n_queries <= 1024) ? MOST_CAUSAL_ROWS : MOST_ROWS);
    a->block_rows = cpu_round_up(cpu_ceil_div(n_queries, cpu_ceil_div(n_queries, most_rows)), TILE_ROWS);
    a->blocks_in_head = cpu_ceil_div(n_queries, a->block_rows);
    int team = cpu_team_size(out->numel / a->width * a->n_keys * (a->depth + a->width), CPU_PRODUCT_GRAIN / 4);
    cpu_parallel_items(s, out->numel / (n_queries * a->width) * a->blocks_in_head, team, lay_out(a, NULL).bytes,
                       attend_blocks, a);
    cpu_assign(s, out, a->out);
}

static bool are_fusable(const kw_call *c) {
    return cpu_is_fusable(kw_arg_tensor(c, 0)) && cpu_is_fusable(kw_arg_tensor(c, 1)) &&
           cpu_is_fusable(kw_arg_tensor(c, 2));
}

/* With a second result, its arguments are in another order. */
static void scaled_dot_product_attention(kw_call *c) {
    enum { SCALE = 6 };
    int n_more = c->n_results - 1, mask = n_more ? 5 : 3, dropout = 4 - n_more, is_causal = 5 - n_more;
    if (!cpu_accept(c, are_fusable(c) && kw_arg_float(c, dropout) == 0)) return;
    double scale =
        kw_arg_given(c, SCALE) ? kw_arg_float(c, SCALE) : 1 / sqrt((double)cpu_size_back(kw_arg_tensor(c, 0), 1));
    attend(c, &(attention){.mask = kw_arg_tensor(c, mask),
                           .divisors = n_more ? kw_data(kw_result(c, 1)) : NULL,
                           .is_causal = kw_arg_bool(c, is_causal),
                           .is_safe = true,
                           .scale = (float)scale});
}

static void fused_attention(kw_call *c) {
    enum { IS_SAFE = 3, FORMULA };
    if (!cpu_accept(c, are_fusable(c)) || kw_result(c, 0)->numel == 0) return;
    kw_formula given = kw_formula_at(c->args + FORMULA, 1);
    const kw_tensor scores = {.dtype = KW_FLOAT32};
    kw_value operands[KW_MAX_FUSED_TENSORS] = {kw_tensor_value(&scores)};
    for (int64_t k = 1; k < given.n_tensors; k++) operands[k] = kw_tensor_value(c->args[FORMULA].tensors[k - 1]);
    cpu_formula formula;
    cpu_formula_init(&formula, &given, 0);
    cpu_map scoring = cpu_formula_map(&formula, &scores, (kw_values){operands, given.n_tensors});
    attend(c, &(attention){
                  .scoring = given.n_steps > 0 ? &scoring : NULL, .is_safe = kw_arg_bool(c, IS_SAFE), .scale = 1});
}

CPU_KERNELS({"aten::_scaled_dot_product_flash_attention_for_cpu", scaled_dot_product_attention},
            {"aten::scaled_dot_product_attention", scaled_dot_product_attention},
            {"fused::attention", fused_attention});
