/* keyway conform: holds a device against the CPU. */
#include "conform.h"
#include "coverage.h"
#include "report.h"

#include <keyway/plugin.h>
#include <keyway/private/library.h>
#include <keyway/shapes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static uint64_t dtypes_to_try(kw_scope *s, kw_device device) {
    const kw_backend *backend = kw_backend_of(device.key);
    if (!backend) kw_require_device(s, device);
    uint64_t plain = 0;
    for (kw_dtype dtype = 0; dtype <= KW_BFLOAT16; dtype++) {
        if (kw_dtype_exists(dtype) && kw_dtype_kind(dtype) != KW_KIND_OPAQUE) plain |= UINT64_C(1) << dtype;
    }
    return backend && backend->dtypes ? plain & backend->dtypes : plain;
}

/* A synonym, or a variant that computes its source and copies that, tries nothing new unless the device has a kernel.
 */
static bool repeats_another(kw_scope *s, const kw_op *op, kw_device device) {
    const kw_rules *rules = kw_op_rules(op);
    bool is_derived = kw_op_property(op, "functional") || strstr(kw_op_schema(op)->tags, "same_as=");
    if (!is_derived || !rules || rules->lowering || !kw_ok(s)) return false;
    const kw_entry_info *entry = kw_table_entry(s, op, device.key, 0);
    return entry && strcmp(coverage_word(entry), "native") != 0;
}

/* The checks of the runtime, the primitives, the other operators, and last the worker's exit. */
static int64_t list_subjects(kw_scope *s, subject **list) {
    const kw_op *const *ops;
    int64_t n_ops = kw_ops(s, &ops), n = 0;
    subject *all = *list = kw_alloc(s, n_ops + n_runtime_checks, sizeof *all);
    if (!all) return 0;
    for (; n < n_runtime_checks - 1; n++) all[n] = (subject){runtime_checks[n].name, NULL, &runtime_checks[n]};
    for (int primitives = 1; primitives >= 0; primitives--) {
        for (int64_t i = 0; i < n_ops; i++) {
            if (kw_op_has_tag(ops[i], "primitive") != primitives || !is_testable(s, ops[i])) continue;
            all[n++] = (subject){kw_op_name(ops[i]), ops[i]};
        }
    }
    const runtime_check *last = &runtime_checks[n_runtime_checks - 1];
    all[n] = (subject){last->name, NULL, last};
    return n + 1;
}

static bool matches_any(kw_names patterns, const char *name) {
    for (int64_t i = 0; i < patterns.n; i++) {
        if (name_matches(patterns.at[i], name)) return true;
    }
    return false;
}

static void require_match(kw_scope *s, const char *pattern, kw_names known) {
    for (int64_t i = 0; i < known.n; i++) {
        if (name_matches(pattern, known.at[i])) return;
    }
    choose_name(s, "operator", pattern, known);
}

static void choose_subjects(kw_scope *s, conform_run *run) {
    subject *all;
    int64_t n = list_subjects(s, &all);
    const char **names = kw_alloc(s, n, sizeof *names);
    if (!names) return;
    for (int64_t i = 0; i < n; i++) names[i] = all[i].name;
    const char *path = option_text(run->line, "waivers", NULL);
    if (path) run->waivers = read_waivers(s, path, (kw_names){names, n});
    kw_names only = option_list(s, run->line, "only");
    for (int64_t i = 0; i < only.n; i++) require_match(s, only.at[i], (kw_names){names, n});
    run->subjects = all;
    for (int64_t i = 0; i < n; i++) {
        bool is_wanted =
            only.n > 0 ? matches_any(only, names[i]) : !all[i].op || !repeats_another(s, all[i].op, run->device);
        if (is_wanted) all[run->n_subjects++] = all[i];
    }
}

static void conform(kw_scope *s, const invocation *line) {
    conform_run run = {line, .seed = option_count(line, "seed", 1), .rounds = option_count(line, "rounds", 1)};
    if (KW_CHECK(s, option_given(line, "device"), "conform needs --device; `keyway devices` lists them")) {
        run.device = kw_parse_device(s, option_text(line, "device", NULL));
    }
    KW_CHECK(s, run.device.key != kw_find_key(s, "Meta"), "the meta device computes no values to compare");
    blame_usage(s);
    run.dtypes = dtypes_to_try(s, run.device);
    choose_subjects(s, &run);
    if (!kw_ok(s)) return;
    const char *first = getenv(WORKER_VARIABLE);
    if (first) {
        work(s, &run, strtoll(first, NULL, 10));
    } else {
        kw_names warnings = kw_warnings(s);
        for (int64_t i = 0; i < warnings.n; i++) fprintf(stderr, "keyway: warning: %s\n", warnings.at[i]);
        report_results(s, &run, supervise(s, &run));
    }
}

static const option_row options[] = {
    {"device", "DEVICE", "The device to try"},
    {"only", "PATTERN,...", "Only the operators and checks that match, as for `keyway ops`"},
    {"seed", "N", "Draw other cases (default 1)", .is_count = true},
    {"rounds", "N", "Draw N cases for each operator, dtype and kind of input (default 1)", .is_count = true},
    {"waivers", "FILE", "Read waivers and tolerances from this INI file"},
    {"timeout", "SECONDS", "Call a case hung after this long (default 60)", .is_count = true},
    {"failures", "DIR", "Write the failing cases here (default conform-failures)"},
    {"junit", "FILE", "Also write the report as JUnit XML"},
    JSON_OPTION,
};

COMMAND(.name = "conform", .summary = "Hold a device's runtime and operators against the CPU",
        .details = "The exit status is 0 only if nothing has failed that is not waived.", OPTIONS(options),
        .run = conform);
