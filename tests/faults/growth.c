/* Memory must not grow as work is repeated. It counts the bytes that are allocated, once the caches are warm. */
#include "inject.h"
#include "jobs.h"

#include <keyway/autograd.h>
#include <stdio.h>
#include <string.h>

/* A removed registration stays, as a call on another thread may be reading it. */
enum { REGISTRATION_BYTES = 160, WARMING_TURNS = 3 };

static kw_tensor *x, *leaf;

/* Five calls. */
static double call(kw_scope *s) {
    kw_tensor *sum = kw_add(s, x, kw_view(s, x, KW_INTS(1)));
    kw_mul_(s, kw_neg(s, sum), x);
    return (double)kw_mul(s, leaf, sum)->numel;
}

static double fail(kw_scope *s) {
    kw_view(s, x, KW_INTS(7));
    bool is_refused = kw_error_kind(s) == KW_INVALID;
    kw_error_clear(s);
    return KW_CHECK(s, is_refused, "a wrong view was not refused");
}

static double replace_kernel(kw_scope *s) {
    kw_registration *added = kw_register(
        s, &(kw_kernel_spec){.op = "aten::neg", .key = x->device.key, .kernel = kw_decline, .overrides = "cpu"});
    call(s);
    kw_unregister(added);
    return call(s);
}

/* It drops the tables of every operator. */
static double add_fallback(kw_scope *s) {
    kw_registration *added = kw_register_fallback(s, kw_find_key(s, "AutogradXLA"), kw_fallthrough);
    call(s);
    kw_unregister(added);
    return call(s);
}

static int n_run, n_failed;

static void expect_flat(kw_scope *parent, const char *name, double (*turn)(kw_scope *), int n, int bytes_a_turn) {
    kw_scope scope = kw_scope_within(parent), *s = &scope;
    int64_t before = 0;
    for (int i = -WARMING_TURNS; i < n && kw_ok(s); i++) {
        if (i == 0) before = live_bytes();
        turn(s);
        kw_scope_reset(s);
    }
    int64_t growth = live_bytes() - before;
    bool passed = kw_ok(s) && growth <= (int64_t)n * bytes_a_turn;
    printf("%sok - %s, %d times: %" PRId64 " bytes more %s\n", passed ? "" : "not ", name, n, growth,
           kw_error_message(s));
    n_run++;
    n_failed += !passed;
    kw_error_clear(s);
    kw_scope_close(s);
}

int main(void) {
    kw_scope scope = kw_scope_open(), *s = &scope;
    prepare_model(s);
    x = kw_ones(s, KW_INTS(1));
    leaf = kw_set_requires_grad(s, kw_ones(s, KW_INTS(1)), true);
    expect_flat(s, "make five calls", call, 200000, 0);
    expect_flat(s, "fail a call", fail, 1000, 0);
    for (const job *each = jobs; each < jobs + N_JOBS; each++) {
        if (!each->registers) expect_flat(s, each->name, each->run, strcmp(each->name, "run a model") ? 100 : 1000, 0);
    }
    expect_flat(s, "replace a kernel", replace_kernel, 100, REGISTRATION_BYTES);
    expect_flat(s, "add and remove a fallback", add_fallback, 100, REGISTRATION_BYTES);
    kw_scope_close(s);
    printf("1..%d\n", n_run);
    return n_failed > 0;
}
