/* A random program under a random stack of layers, on any device, gives what it gives alone on the CPU.
 * SEEDS=FIRST-LAST runs other seeds. */
#include "../vendor/fixture.h"
#include "stack.h"

#include <keyway/fake.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

TestSuite(agreement, .fini = close_scope);

typedef struct trial {
    const char *place; /* A device, or "fake". */
    program program;
    stack stack;
} trial;

/* What a stack may answer in place of a result. */
static const char *const refusals[] = {
    "priority",
    "was made of traced tensors",
    "cannot be followed through a custom function",
};

static const char refused[] = "refused";

static kw_tensors inputs_at(const char *place) {
    kw_tensors host = program_inputs();
    kw_fake_mode *mode = strcmp(place, "fake") == 0 ? kw_fake_mode_new(s) : NULL;
    kw_tensor *inputs[N_INPUTS];
    for (int i = 0; i < N_INPUTS; i++) {
        inputs[i] = mode ? kw_to_fake(s, mode, host.at[i], KW_NO_DEVICE) : on(place, host.at[i]);
    }
    return kw_outputs(s, (kw_tensors){inputs, N_INPUTS});
}

/* The stride of a dimension of one element means nothing. */
static const char *geometry_text(const kw_tensor *t, bool with_strides) {
    const char *text = kw_tensor_text(s, t);
    for (int64_t d = 0; with_strides && t->numel > 0 && d < t->dim; d++) {
        text = kw_format(s, "%s%s %" PRId64, text, d ? "," : " with strides", t->sizes[d] > 1 ? t->strides[d] : 0);
    }
    return text;
}

static const char *value_differs(const trial *t, kw_tensor *got, kw_tensor *want, bool is_gradient) {
    bool with_strides = !is_gradient;
    for (int i = 0; i < t->stack.n; i++) with_strides &= (t->stack.at[i]->traits & KEEPS_STRIDES) != 0;
    const char *got_text = geometry_text(got, with_strides), *want_text = geometry_text(want, with_strides);
    if (strcmp(got_text, want_text) != 0) return kw_format(s, "%s, expected %s", got_text, want_text);
    bool has_data = strcmp(t->place, "fake") != 0 && strcmp(t->place, "meta") != 0;
    return has_data ? tensors_differ(got, want, 0) : NULL;
}

static const char *take_error(const trial *t) {
    char message[1024];
    snprintf(message, sizeof message, "%s", kw_error_message(s));
    kw_error_clear(s);
    for (int i = 0; i < KW_COUNT(refusals); i++) {
        if (strstr(message, refusals[i])) return refused;
    }
    /* A batch need not have the strides that its samples would have. */
    for (int i = 0; i < t->stack.n; i++) {
        if (strcmp(t->stack.at[i]->name, "vmap") == 0 && strstr(message, "use reshape, which copies")) return refused;
    }
    return kw_format(s, "%s", message);
}

/* NULL if the trial agrees. */
static const char *disagreement(const trial *t) {
    const stack plain = {t->program.is_differentiable, {&autograd_layer}};
    kw_tensors want = run_stack(s, &plain, &t->program, program_inputs());
    kw_tensors inputs = inputs_at(t->place);
    EXPECT_OK();
    kw_tensors got = run_stack(s, &t->stack, &t->program, inputs);
    if (!kw_ok(s)) return take_error(t);
    cr_assert_eq(got.n, want.n);
    int64_t n_values = N_INPUTS + t->program.n_steps;
    for (int64_t i = 0; i < want.n; i++) {
        const char *why = value_differs(t, got.at[i], want.at[i], i >= n_values);
        if (!why && i < N_INPUTS) why = value_differs(t, inputs.at[i], want.at[i], false);
        if (!kw_ok(s)) return take_error(t);
        if (why && i >= n_values) return kw_format(s, "the gradient of v%" PRId64 ": %s", i - n_values, why);
        if (why) return kw_format(s, "v%" PRId64 ": %s", i, why);
    }
    return NULL;
}

static bool still_fails(const trial *t) {
    const char *why = is_well_defined(&t->program) ? disagreement(t) : NULL;
    return why && why != refused;
}

static bool is_used(const program *p, int64_t value) {
    for (const step *st = p->steps; st < p->steps + p->n_steps; st++) {
        for (const argument *a = st->args; !st->is_dropped && a < st->args + st->n_args; a++) {
            if (a->kind <= A_TENSOR_LIST && (a->at[0] == value || a->at[a->n - 1] == value)) return true;
        }
    }
    return false;
}

/* Takes away each layer and step without which the trial still fails. */
static void shrink(trial *t) {
    for (int i = t->stack.n - 1; i >= 0; i--) {
        trial smaller = *t;
        smaller.program.is_differentiable &= !(t->stack.at[i]->traits & DIFFERENTIATES);
        smaller.stack.n--;
        for (int j = i; j < smaller.stack.n; j++) smaller.stack.at[j] = t->stack.at[j + 1];
        if (still_fails(&smaller)) *t = smaller;
    }
    for (int i = t->program.n_steps - 1; i >= 0; i--) {
        trial smaller = *t;
        smaller.program.steps[i].is_dropped = true;
        if (!is_used(&t->program, N_INPUTS + i) && still_fails(&smaller)) *t = smaller;
    }
}

static const char *trial_text(long seed, const trial *t) {
    const char *text = kw_format(s, "seed %ld on %s", seed, t->place);
    for (int i = 0; i < t->stack.n; i++) text = kw_format(s, "%s > %s", text, t->stack.at[i]->name);
    return kw_format(s, "%s\n%s", text, program_text(&t->program));
}

static char running[4096];

static void say_what_crashed(int number) {
    (void)!write(STDERR_FILENO, running, strlen(running));
    signal(number, SIG_DFL);
}

/* It runs `n_seeds`, or up to `most` of those in SEEDS. */
static void expect_agreement(const char *priority, kw_names places, long n_seeds, long most) {
    open_scope();
    start_vendors(KW_NAMES(kw_format(s, "keys.priority=%s", priority)), NULL);
    if (strcmp(places.at[0], "opencl") == 0 && kw_device_count(device("opencl").key) == 0) cr_skip_test("no device");
    long first = 1, last = n_seeds, n_refused = 0;
    char *end = getenv("SEEDS");
    if (end) first = last = strtol(end, &end, 10);
    if (end && *end == '-') last = strtol(end + 1, &end, 10);
    cr_assert(!end || (!*end && first <= last), "SEEDS is a number or FIRST-LAST, not %s", getenv("SEEDS"));
    if (last - first >= most) last = first + most - 1;
    signal(SIGSEGV, say_what_crashed);
    for (long seed = first; seed <= last; seed++) {
        seed_draws(seed);
        bool differentiates = draw_below(2);
        trial t = {places.at[draw_below(places.n)]};
        t.program = draw_program(differentiates);
        t.stack = draw_stack(differentiates);
        snprintf(running, sizeof running, "%s", trial_text(seed, &t));
        const char *why = disagreement(&t);
        n_refused += why == refused;
        if (why && why != refused) {
            shrink(&t);
            why = disagreement(&t);
            cr_expect_fail("%s  => %s", trial_text(seed, &t), why);
        }
        kw_scope_reset(s);
    }
    cr_expect_leq(n_refused, 10 + (last - first) / 3, "%ld trials were refused", n_refused);
}

Test(agreement, on_the_cpu) {
    expect_agreement("pytorch", KW_NAMES("cpu"), 600, LONG_MAX);
}

Test(agreement, on_other_devices) {
    expect_agreement("pytorch", KW_NAMES("sim", "acme", "meta", "fake"), 300, LONG_MAX);
}

Test(agreement, in_the_reference_order) {
    expect_agreement("reference", KW_NAMES("cpu", "cpu", "sim", "acme", "meta", "fake"), 200, LONG_MAX);
}

/* PoCL takes many seconds to build its programs. */
Test(agreement, on_opencl) {
    if (!getenv("SEEDS")) cr_skip_test("it runs only with SEEDS");
    expect_agreement("pytorch", KW_NAMES("opencl"), 0, 200);
}
