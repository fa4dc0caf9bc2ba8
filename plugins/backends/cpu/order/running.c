/* cummax and cummin. The later wins a tie, and NaN beats every number. */
#include "keys.h"

static void run_along_lane(const void *is_min, const cpu_lane *lanes, void *scratch) {
    (void)scratch;
    const cpu_lane own[] = {lanes[0], lanes[1], lanes[2]};
    uint64_t keys[KEY_BLOCK], best = 0;
    for (int64_t first = 0, winner = 0; first < own[0].n; first += KEY_BLOCK) {
        int64_t n = cpu_min(KEY_BLOCK, own[0].n - first);
        make_keys(keys, own[0], first, n, false);
        for (int64_t i = 0; is_min && i < n; i++) keys[i] = is_nan_key(keys[i], own[0].dtype) ? UINT64_MAX : ~keys[i];
        for (int64_t i = 0; i < n; i++) {
            winner = keys[i] >= best ? first + i : winner;
            best = keys[i] >= best ? keys[i] : best;
            give_element(own, first + i, winner);
        }
    }
}

static void running_extreme(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    if (!cpu_accept(c, has_keys(x))) return;
    cpu_for_each_lane(s, KW_TENSORS(x, kw_result(c, 0), kw_result(c, 1)), kw_wrap_dim(s, kw_arg_int(c, 1), x->dim), 0,
                      run_along_lane, c->data);
}

CPU_KERNELS({"aten::cummax", running_extreme}, {"aten::cummin", running_extreme, "min"});
