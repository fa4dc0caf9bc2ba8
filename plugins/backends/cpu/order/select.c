/* kthvalue and the medians: the element that a stable sort would put in one place, found without sorting. */
#include "keys.h"

#include <keyway/private/values.h>

typedef enum rank_kind { KTH, MEDIAN, NANMEDIAN } rank_kind;

typedef struct rank {
    rank_kind kind;
    int64_t place;
} rank;

/* The key that would have the place `*place`, which becomes its place among equal ones. It overwrites the keys. No
 * branch depends on a key, and the pivots are scattered, so that no order of the input is slow. */
static uint64_t select_key(uint64_t *keys, int64_t n, int64_t *place) {
    for (uint64_t state = n;; state = state * 6364136223846793005U + 1) {
        uint64_t pivot = keys[(state >> 20) % n]; /* NOLINT(clang-analyzer-core.DivideZero): place < n. */
        int64_t n_less = 0, n_equal = 0, kept = 0;
        for (int64_t i = 0; i < n; i++) {
            n_less += keys[i] < pivot;
            n_equal += keys[i] == pivot;
        }
        bool goes_down = *place < n_less;
        if (!goes_down) *place -= n_less;
        if (!goes_down && *place < n_equal) return pivot;
        if (!goes_down) *place -= n_equal;
        uint64_t flip = goes_down ? 0 : UINT64_MAX;
        for (int64_t i = 0; i < n; i++) {
            uint64_t key = keys[i];
            keys[kept] = key;
            kept += (key ^ flip) < (pivot ^ flip);
        }
        n = kept;
    }
}

static void select_in_lane(const void *context, const cpu_lane *lanes, void *scratch) {
    const rank *wanted = context;
    cpu_lane input = lanes[0];
    uint64_t *keys = scratch, block[KEY_BLOCK];
    for (int64_t i = 0; i < input.n; i += KEY_BLOCK)
        make_keys(keys + i, input, i, cpu_min(KEY_BLOCK, input.n - i), false);
    int64_t n_numbers = input.n, place = wanted->place;
    for (int64_t i = 0; wanted->kind != KTH && kw_is_inexact(input.dtype) && i < input.n; i++)
        n_numbers -= keys[i] == nan_key(input.dtype);
    if (wanted->kind == MEDIAN && n_numbers < input.n) place = n_numbers;
    if (wanted->kind == NANMEDIAN && n_numbers > 0) place = (n_numbers - 1) / 2;
    uint64_t found = select_key(keys, input.n, &place);
    for (int64_t first = 0; first < input.n; first += KEY_BLOCK) {
        int64_t n = cpu_min(KEY_BLOCK, input.n - first);
        make_keys(block, input, first, n, false);
        for (int64_t i = 0; i < n; i++) {
            if (block[i] == found && place-- == 0) return give_element(lanes, 0, first + i);
        }
    }
}

static void select_along(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0), *tensors[] = {x, NULL, NULL};
    if (!cpu_accept(c, has_keys(x))) return;
    int64_t dim = kw_wrap_dim(s, arg_named(c->op, c->args, "dim").i, x->dim), n = x->sizes[dim], sizes[KW_MAX_DIMS];
    for (int d = 0; d < x->dim; d++) sizes[d] = d == dim ? 1 : x->sizes[d];
    for (int i = 0; i < 2; i++) {
        const kw_tensor *out = kw_result(c, i);
        tensors[1 + i] = kw_tensor_view(s, out, out->dtype, (kw_ints){sizes, x->dim}, NULL, out->offset);
    }
    rank wanted = {*(const rank_kind *)c->data, (n - 1) / 2};
    if (wanted.kind == KTH) wanted.place = kw_arg_int(c, 1) - 1;
    cpu_for_each_lane(s, (kw_tensors){tensors, KW_COUNT(tensors)}, dim, n * sizeof(uint64_t), select_in_lane, &wanted);
}

static const rank_kind kinds[] = {KTH, MEDIAN, NANMEDIAN};

CPU_KERNELS({"aten::kthvalue", select_along, &kinds[KTH]}, {"aten::median.dim", select_along, &kinds[MEDIAN]},
            {"aten::nanmedian.dim", select_along, &kinds[NANMEDIAN]});
