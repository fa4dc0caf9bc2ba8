/* A jagged encoder block beside the padded one, and FlexAttention with and without a sliding window. Each pair is timed
 * in turns, and the best of each is printed. */
#include "checking.h"

#include <keyway/flex.h>
#include <keyway/keyway.h>
#include <keyway/private/clock.h>
#include <math.h>
#include <stdio.h>
#include <sys/resource.h>

enum { BATCH = 32, SHORTEST = 8, LONGEST = 256, WIDTH = 384, HEADS = 6 };
enum { TOKENS = 8192, FLEX_HEADS = 8, FEATURES = 64, WINDOW = 512 };

typedef struct weights {
    kw_tensor *qkv, *out, *up, *down;
} weights;

static kw_tensor *random_weight(kw_scope *s, int64_t rows, int64_t columns) {
    return kw_mul__scalar(s, kw_randn(s, KW_INTS(rows, columns)), kw_float(1 / sqrt((double)columns)));
}

static kw_tensor *encoder_block(kw_scope *s, const weights *w, kw_tensor *x, kw_tensor *mask) {
    kw_tensor *heads = kw_unflatten(s, kw_linear(s, x, w->qkv), -1, KW_INTS(3 * HEADS, -1));
    kw_tensors qkv = kw_chunk_ex(s, heads, 3, 2);
    if (!kw_ok(s)) return x;
    kw_tensor *parts[3];
    for (int i = 0; i < 3; i++) parts[i] = kw_transpose(s, qkv.at[i], 1, 2);
    kw_tensor *mixed =
        kw_scaled_dot_product_attention_ex(s, parts[0], parts[1], parts[2], mask, 0, false, kw_none(), false);
    mixed = kw_flatten_ex(s, kw_transpose(s, mixed, 1, 2), 2, 3);
    x = kw_layer_norm(s, kw_add(s, x, kw_linear(s, mixed, w->out)), KW_INTS(WIDTH));
    kw_tensor *hidden = kw_gelu(s, kw_linear(s, x, w->up));
    return kw_layer_norm(s, kw_add(s, x, kw_linear(s, hidden, w->down)), KW_INTS(WIDTH));
}

static void time_encoder(kw_scope *s) {
    weights w = {random_weight(s, 3 * WIDTH, WIDTH)};
    w.out = random_weight(s, WIDTH, WIDTH);
    w.up = random_weight(s, 4 * WIDTH, WIDTH);
    w.down = random_weight(s, WIDTH, 4 * WIDTH);
    kw_tensor *sequences[BATCH];
    for (int i = 0; i < BATCH; i++)
        sequences[i] = kw_randn(s, KW_INTS(SHORTEST + i * (LONGEST - SHORTEST) / (BATCH - 1), WIDTH));
    kw_tensor *jagged = kw_nested_tensor_from_tensor_list(s, (kw_tensors){sequences, BATCH});
    kw_tensor *is_token = kw_to(s, kw_to_padded_tensor(s, kw_ones_like(s, kw_select(s, jagged, 2, 0)), 0), KW_BOOL);
    kw_tensor *inputs[] = {kw_to_padded_tensor(s, jagged, 0), jagged};
    kw_tensor *masks[] = {kw_view(s, is_token, KW_INTS(BATCH, 1, 1, LONGEST)), NULL};

    kw_tensor *padded_rows = kw_index(s, encoder_block(s, &w, inputs[0], masks[0]), KW_TENSORS(is_token));
    check_close(s, kw_values_of(s, encoder_block(s, &w, jagged, NULL)), padded_rows, 1e-5);

    double best[2] = {INFINITY, INFINITY};
    for (int turn = 0; turn < 6; turn++) {
        kw_scope step = kw_scope_within(s);
        double start = milliseconds();
        encoder_block(&step, &w, inputs[turn % 2], masks[turn % 2]);
        best[turn % 2] = fmin(best[turn % 2], milliseconds() - start);
        kw_scope_close(&step);
    }
    if (kw_ok(s)) printf("padded\t%.2f\njagged\t%.2f\n", best[0], best[1]);
}

static kw_tensor *sliding_window(kw_scope *s, kw_flex_position at, void *data) {
    (void)data;
    kw_tensor *is_past = kw_le(s, at.key, at.query);
    return kw_logical_and(s, is_past, kw_gt(s, at.key, kw_sub_scalar(s, at.query, kw_int(WINDOW))));
}

static void time_flex(kw_scope *s) {
    kw_tensor *qkv[3];
    for (int i = 0; i < 3; i++) qkv[i] = kw_randn(s, KW_INTS(1, FLEX_HEADS, TOKENS, FEATURES));
    double best[2] = {INFINITY, INFINITY};
    for (int turn = 0; turn < 4; turn++) {
        kw_scope step = kw_scope_within(s);
        double start = milliseconds();
        kw_flex_attention(&step, qkv[0], qkv[1], qkv[2],
                          &(kw_flex_options){.mask_mod = turn % 2 ? sliding_window : NULL});
        best[turn % 2] = fmin(best[turn % 2], milliseconds() - start);
        kw_scope_close(&step);
    }
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    if (!kw_ok(s)) return;
    printf("unmasked\t%.2f\nwindow\t%.2f\nflex_peak_mib\t%ld\n", best[0], best[1], usage.ru_maxrss / 1024);
}

int main(void) {
    kw_scope scope = kw_scope_open(), *s = &scope;
    kw_start(s, NULL);
    time_flex(s); /* First, as the peak is the whole process's. */
    kw_scope_reset(s);
    time_encoder(s);
    bool failed = !kw_ok(s);
    if (failed) fprintf(stderr, "%s\n", kw_error_message(s));
    kw_scope_close(s);
    return failed;
}
