/* What the user is told of a difference, and the case that shows it again. */
#include "compare.h"
#include "graph/draft.h"
#include "io/case_json.h"
#include "io/json.h"
#include "io/replace.h"

#include <keyway/private/values.h>

enum { MOST_STEPS_SHOWN = 8 };

static kw_value input_or_reference(kw_scope *s, int64_t value, void *data) {
    (void)s;
    const suspect *t = data;
    return value < t->inputs.n ? kw_tensor_value(t->inputs.at[value]) : kw_ref(value);
}

static const char *steps_text(kw_scope *s, const suspect *t) {
    const char *text = "";
    for (int64_t i = 0; i < t->n_steps && i < MOST_STEPS_SHOWN; i++) {
        kw_value args = map_refs(s, kw_list_value(t->steps[i].args), input_or_reference, (void *)t);
        const char *result =
            t->is_compiled ? kw_format(s, "%s = ", kw_value_text(s, kw_ref(t->steps[i].first_result))) : "";
        text = kw_format(s, "%s\n    %s%s %s", text, result, kw_op_name(t->steps[i].op), kw_value_text(s, args));
    }
    return t->n_steps > MOST_STEPS_SHOWN
               ? kw_format(s, "%s\n    and %" PRId64 " more", text, t->n_steps - MOST_STEPS_SHOWN)
               : text;
}

/* A case gives a call with no results a value too, which the suspect does not count. */
static kw_value case_reference(kw_scope *s, int64_t value, void *data) {
    (void)s;
    const suspect *t = data;
    int64_t n_nulls = 0;
    for (int64_t i = 0; i < t->n_steps && t->steps[i].first_result <= value; i++) n_nulls += t->steps[i].n_results == 0;
    return kw_ref(value + n_nulls);
}

static json_t *step_json(kw_scope *s, json_t *json, const suspect *t, const kw_node *step) {
    json_t *named = json_object();
    for (int64_t i = 0; i < step->args.n; i++) {
        kw_value argument = map_refs(s, step->args.at[i], case_reference, (void *)t);
        json_object_set_new(named, kw_op_schema(step->op)->args[i].name, argument_json(s, json, argument));
    }
    return json_pack("{ss so}", "op", kw_op_name(step->op), "kwargs", named);
}

static void put_case(kw_scope *s, FILE *file, const void *data) {
    const suspect *t = data;
    json_t *json = adopt_json(
        s, json_pack("{s[] s[] s[] s[] s{s[]}}", "storages", "inputs", "steps", "outputs", "expect", "outputs"));
    kw_values expected = run_suspect(s, t, t->reference, false);
    for (int64_t i = 0; i < t->inputs.n && kw_ok(s); i++) json_decref(input_json(s, json, t->inputs.at[i]));
    for (int64_t i = 0; i < t->n_steps && kw_ok(s); i++)
        json_array_append_new(json_object_get(json, "steps"), step_json(s, json, t, &t->steps[i]));
    for (int64_t i = 0; i < t->outputs.n && kw_ok(s); i++) {
        kw_value want = expected.at[i];
        json_array_append_new(json_object_get(json, "outputs"),
                              json_integer(case_reference(s, t->outputs.at[i].i, (void *)t).i));
        json_array_append_new(json_object_get(json_object_get(json, "expect"), "outputs"),
                              want.tag == KW_TAG_TENSOR ? tensor_json(s, want.tensor) : plain_json(s, want));
    }
    if (kw_ok(s)) json_dumpf(json, file, JSON_COMPACT);
    fputc('\n', file);
}

void report_difference(kw_scope *s, const suspect *t, const char *difference, const char *path) {
    kw_scope work = kw_scope_open();
    const char *device = kw_device_text(&work, t->device);
    const char *text =
        kw_format(&work, "%s differs from %s in this %s:%s\n%s.", device, kw_device_text(&work, t->reference),
                  t->is_compiled ? "compiled subgraph" : "call", steps_text(&work, t), difference);
    suspect small = *t;
    if (difference_of(&work, t)) {
        small = shrunk(&work, *t);
        text = kw_format(&work, "%s The smallest that still differs is:%s", text, steps_text(&work, &small));
    } else {
        text = kw_format(&work, "%s Run alone it is right, so look at what ran before it, at aliasing and at streams.",
                         text);
    }
    file_replace_by(&work, path, put_case, &small);
    if (kw_ok(&work)) {
        kw_fail(s, KW_DEVICE_ERROR, "%s\nRun it with: %s%s", text, replay_command(&work, path, device),
                t->is_compiled ? " --under compile" : "");
    }
    kw_fail(s, KW_DEVICE_ERROR, "%s\nIts case was not written to %s: %s", *text ? text : difference, path,
            kw_error_message(&work));
    kw_scope_close(&work);
}
