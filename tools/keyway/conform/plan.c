/* Which calls of an operator to try, and each of them as a case. */
#include "cases/case.h"
#include "conform.h"
#include "coverage.h"

#include <keyway/inspect.h>
#include <keyway/kit.h>
#include <keyway/private/values.h>
#include <keyway/random.h>
#include <keyway/shapes.h>
#include <stdlib.h>
#include <string.h>

/* A dtype for which no plain call is found is one that the operator refuses, so that search is the longest. */
enum { PLAIN_TRIES = 40, OTHER_TRIES = 12, MAX_BYTES = 1 << 20 };

static const char *const style_names[N_STYLES] = {"plain",   "strided", "offset", "broadcast", "empty", "0-dim",
                                                  "extreme", "mixed",   "wide",   "long",      "large"};

bool is_testable(kw_scope *s, const kw_op *op) {
    if (kw_op_has_tag(op, "collective")) return false; /* Its result is undefined until it is waited for. */
    const kw_schema *schema = kw_op_schema(op);
    bool has_device = false;
    for (int i = 0; i < schema->n_args; i++) {
        const kw_param *param = &schema->args[i];
        bool is_opaque = param->tag == KW_TAG_OBJECT || strcmp(param->type, "Any") == 0;
        if ((is_opaque && !param->optional) || strstr(param->type, "Dimname")) return false;
        has_device |= param->tag == KW_TAG_TENSOR || param->tag == KW_TAG_DEVICE;
    }
    const kw_entry_info *entry = kw_table_entry(s, op, kw_host_device().key, 0);
    return has_device && entry && entry->outcome == KW_ENTRY_RUNS;
}

typedef struct survey {
    uint64_t dtypes;
    int64_t n_bytes;
    bool is_held;
    input_style style;
    int64_t n_telling; /* Elements that a kernel would misread if it overlooked the style. */
} survey;

static kw_tensor *survey_tensor(kw_scope *s, kw_tensor *t, void *data) {
    survey *found = data;
    /* A reply cannot hold every view that can be made, such as the negative of a bool. */
    if (kw_keyset_has(t->keys, kw_find_key(s, "Negative"))) kw_to_host(s, t);
    found->is_held &= t->layout == KW_STRIDED && holds_dtype(found->dtypes, t->dtype);
    if (found->style == STYLE_OFFSET ? t->offset > 0 : !kw_is_dense(t)) found->n_telling += t->numel;
    found->n_bytes += t->numel * (int64_t)kw_dtype_size(t->dtype);
    return t;
}

/* As `keyway replay` numbers them. */
static int64_t count_values(kw_values results) {
    int64_t n = results.n == 0;
    for (int64_t i = 0; i < results.n; i++) {
        n += results.at[i].tag >= KW_TAG_INTS && results.at[i].tag <= KW_TAG_LIST ? results.at[i].n : 1;
    }
    return n;
}

/* A case of a layout rises from ACCEPTED by one for each telling element. */
typedef enum verdict { REFUSED, TOO_BIG, NOT_HELD, ACCEPTED, TELLING = ACCEPTED + 12 } verdict;

static verdict try_on_cpu(kw_scope *s, planned_case *planned) {
    const recipe *r = &planned->recipe;
    kw_scope trial = kw_scope_within(s);
    bool is_of_layout = r->style == STYLE_STRIDED || r->style == STYLE_OFFSET || r->style == STYLE_BROADCAST;
    survey found = {r->dtypes, 0, true, r->style};
    kw_values args = draw_call(&trial, r);
    kw_map_tensors(&trial, kw_list_value(args), survey_tensor, &found);
    bool tells_all = !is_of_layout || found.n_bytes == 0 || found.n_telling >= TELLING - ACCEPTED;
    verdict if_held = tells_all ? TELLING : (verdict)(ACCEPTED + found.n_telling);
    kw_values results = kw_invoke(&trial, r->op, args, NULL);
    kw_map_tensors(&trial, kw_list_value(results), survey_tensor, &found);
    planned->n_bytes = found.n_bytes;
    planned->n_outputs = r->hints.n_outputs ?: count_values(results);
    bool is_valid = kw_ok(&trial);
    kw_error_clear(&trial);
    kw_scope_close(&trial);
    if (is_valid && found.n_bytes > MAX_BYTES) return TOO_BIG;
    return !is_valid ? REFUSED : found.is_held ? if_held : NOT_HELD;
}

/* A case depends on nothing but these, so --only and the waivers leave the other cases as they are. */
static uint64_t first_seed(const conform_run *run, const recipe *r, int64_t round) {
    uint64_t state = run->seed;
    for (const char *at = kw_op_name(r->op); *at; at++) state = next_bits(&state) + *at;
    if (r->style == STYLE_LARGE) next_bits(&state);
    return next_bits(&state) + (round * KW_MAX_DTYPES + r->dtype) * STYLE_LARGE + r->style;
}

static verdict find_case(kw_scope *s, planned_case *planned, uint64_t state) {
    verdict best = REFUSED;
    planned_case tried = *planned;
    for (int i = tried.recipe.style == STYLE_PLAIN ? PLAIN_TRIES : OTHER_TRIES; i > 0 && best != TELLING; i--) {
        tried.recipe.seed = next_bits(&state);
        verdict found = try_on_cpu(s, &tried);
        if (found <= best) continue;
        best = found;
        *planned = tried;
    }
    return best > ACCEPTED ? ACCEPTED : best;
}

/* Large cases are slow, so they are for the device's own kernels, and in float32 for whatever multiplies matrices. */
static bool suits(kw_scope *s, const conform_run *run, const recipe *r) {
    const kw_op *op = r->op;
    bool sums_nothing = kw_op_has_tag(op, "pointwise") || kw_op_has_tag(op, "factory") || kw_op_schema(op)->is_view;
    if (r->style == STYLE_EXTREME && r->hints.spreads_nan) return false;
    if (r->style != STYLE_LARGE) return r->style != STYLE_LONG || !sums_nothing;
    const kw_entry_info *entry = kw_table_entry(s, op, run->device.key, 0);
    bool is_native = entry && strcmp(coverage_word(entry), "native") == 0;
    return is_native || (r->dtype == KW_FLOAT32 && kw_op_has_tag(op, "autocast=lower"));
}

/* Adds one case in each style, and returns the verdict on the plain one. */
static verdict plan_round(kw_scope *s, const conform_run *run, recipe r, int64_t round, plan *made) {
    if (r.hints.rounds_ties && !kw_is_inexact(r.dtype)) return REFUSED;
    for (r.style = STYLE_PLAIN; r.style < N_STYLES && kw_ok(s); r.style++) {
        if (!suits(s, run, &r)) continue;
        made->cases[made->n] = (planned_case){r};
        verdict found = find_case(s, &made->cases[made->n], first_seed(run, &r, round));
        if (found == ACCEPTED) made->n++;
        if ((found == TOO_BIG || found == NOT_HELD) && made->n_left_out++ == 0) {
            made->left_out = kw_format(s, "%s, %s: %s", kw_dtype_name(r.dtype), style_names[r.style],
                                       found == TOO_BIG ? "too big for a case" : "needs what the device does not hold");
        }
        if (found != ACCEPTED && r.style == STYLE_PLAIN) return found;
    }
    return ACCEPTED;
}

static int by_size(const void *a, const void *b) {
    const planned_case *x = a, *y = b;
    if (x->n_bytes != y->n_bytes) return x->n_bytes < y->n_bytes ? -1 : 1;
    return (x->recipe.seed > y->recipe.seed) - (x->recipe.seed < y->recipe.seed);
}

/* A waived dtype is left out whole: as the second of a mixed pair and as a result too. */
static uint64_t unwaived_dtypes(const conform_run *run, const kw_op *op) {
    uint64_t dtypes = run->dtypes;
    for (kw_dtype dtype = 0; (int)dtype < KW_MAX_DTYPES; dtype++) {
        if (waiver_reason(run->waivers, kw_op_name(op), dtype)) dtypes &= ~(UINT64_C(1) << dtype);
    }
    return dtypes;
}

plan plan_cases(kw_scope *s, const conform_run *run, const kw_op *op) {
    recipe r = {op, hints_for(s, op), unwaived_dtypes(run, op)};
    planned_case *cases = kw_alloc(s, run->rounds, N_STYLES * __builtin_popcountll(run->dtypes) * sizeof *cases);
    if (!kw_ok(s)) return (plan){0};
    plan made = {cases};
    verdict best = REFUSED;
    for (r.dtype = 0; (int)r.dtype < KW_MAX_DTYPES; r.dtype++) {
        for (int64_t round = 0; round < run->rounds && holds_dtype(r.dtypes, r.dtype); round++) {
            verdict found = plan_round(s, run, r, round, &made);
            if (found > best) best = found;
        }
    }
    qsort(cases, made.n, sizeof *cases, by_size);
    made.why_none = best == NOT_HELD ? "it needs a dtype or a layout that the device does not hold"
                                     : "the CPU accepts none of the calls drawn in the device's dtypes";
    return made;
}

static void add_step(kw_scope *s, json_t *json, const recipe *r) {
    kw_values args = draw_call(s, r);
    json_t *named = json_object();
    for (int64_t i = 0; i < args.n; i++) {
        json_object_set_new(named, kw_op_schema(r->op)->args[i].name, argument_json(s, json, args.at[i]));
    }
    json_object_set_new(json, "steps", json_pack("[{ss so}]", "op", kw_op_name(r->op), "kwargs", named));
}

json_t *replay_afresh(kw_scope *s, json_t *json, kw_device device) {
    kw_generator_seed(s, NULL, CASE_SEED);
    return replay_case(s, json, device, (kw_names){0});
}

/* Data that is null or absent is not compared. */
static void forget_values(json_t *expected) {
    const json_t *outputs = json_object_get(expected, "outputs");
    for (size_t i = 0; i < json_array_size(outputs); i++) {
        json_object_set_new(json_array_get(outputs, i), "data", json_null());
    }
    json_object_del(expected, "storages");
}

json_t *case_json(kw_scope *s, const planned_case *planned) {
    const recipe *r = &planned->recipe;
    const char *id = kw_format(s, "%s, %s", kw_dtype_name(r->dtype), style_names[r->style]);
    json_t *json = adopt_json(s, json_pack("{ss s[] s[]}", "id", id, "storages", "inputs"));
    add_step(s, json, r);
    json_int_t first = (json_int_t)json_array_size(json_object_get(json, "inputs"));
    json_t *outputs = json_array();
    for (int64_t i = 0; i < planned->n_outputs; i++) json_array_append_new(outputs, json_integer(first + i));
    json_object_set_new(json, "outputs", outputs);

    json_t *expected = replay_afresh(s, json, kw_host_device());
    if (r->hints.is_uninitialized) forget_values(expected);
    json_object_set(json, "expect", expected);
    return json;
}
