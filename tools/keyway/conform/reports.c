/* The results as text, JSON and JUnit XML. */
#include "conform.h"
#include "io/case_json.h"
#include "output.h"
#include "report.h"

#include <stdlib.h>
#include <string.h>

static const char *const statuses[] = {"passed", "native", "decomposed", "fallback", "skipped", "waived", "failed"};

bool has_status(const json_t *row, const char *status) {
    return strcmp(json_string_value(json_object_get(row, "status")) ?: "", status) == 0;
}

static json_int_t count_status(const json_t *rows, const char *status) {
    json_int_t n = 0;
    for (size_t i = 0; i < json_array_size(rows); i++) n += has_status(json_array_get(rows, i), status);
    return n;
}

static json_t *totals_json(const json_t *rows) {
    json_int_t n_cases = 0;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        n_cases += json_integer_value(json_object_get(json_array_get(rows, i), "cases"));
    }
    json_t *totals = json_pack("{sI}", "cases", n_cases);
    for (int64_t i = 0; i < KW_COUNT(statuses); i++) {
        json_object_set_new(totals, statuses[i], json_integer(count_status(rows, statuses[i])));
    }
    return totals;
}

static json_t *waivers_json(kw_scope *s, const waiver *list) {
    json_t *rows = json_array();
    for (const waiver *w = list; w; w = w->next) {
        const char *dtype = w->dtype == KW_NO_DTYPE ? "all" : kw_dtype_name(w->dtype);
        const char *tolerance = w->reason ? NULL : kw_format(s, "%g", w->tolerance);
        add_item(s, rows,
                 json_pack("{ss ss ss* ss* ss*}", "pattern", w->pattern, "dtype", dtype, "waived", w->reason,
                           "tolerance", tolerance, "line", w->place));
    }
    return rows;
}

static void print_failure(kw_scope *s, const json_t *row, const char *device) {
    const char *name = field_text(s, row, "name"), *id = field_text(s, row, "case");
    printf("FAILED %s%s%s\n    %s\n", name, *id ? ": " : "", id, field_text(s, row, "detail"));
    if (json_object_get(row, "file")) printf("    %s\n", replay_command(s, field_text(s, row, "file"), device));
}

static void print_text(kw_scope *s, json_t *report) {
    const json_t *rows = json_object_get(report, "results"), *waivers = json_object_get(report, "waivers");
    const char *device = field_text(s, report, "device");
    print_table(s, rows, KW_NAMES("name", "status", "cases", "detail"));
    if (json_array_size(waivers) > 0) printf("\nWaivers and tolerances:\n");
    print_table(s, waivers, KW_NAMES("pattern", "dtype", "tolerance", "waived", "line"));
    putchar('\n');
    for (size_t i = 0; i < json_array_size(rows); i++) {
        if (has_status(json_array_get(rows, i), "failed")) print_failure(s, json_array_get(rows, i), device);
    }
    const json_t *totals = json_object_get(report, "totals");
    printf("%s, seed %s: %s cases", device, field_text(s, report, "seed"), field_text(s, totals, "cases"));
    for (int64_t i = 0; i < KW_COUNT(statuses); i++) {
        printf("%s %s %s", i ? "," : ";", field_text(s, totals, statuses[i]), statuses[i]);
    }
    putchar('\n');
}

/* XML has no way to write most control characters. */
static void put_attribute(FILE *xml, const char *name, const char *value) {
    fprintf(xml, " %s=\"", name);
    for (const unsigned char *at = (const unsigned char *)value; *at; at++) {
        if (strchr("&<>\"\n", *at)) {
            fprintf(xml, "&#%d;", *at);
        } else {
            fputc(*at < ' ' ? ' ' : *at, xml);
        }
    }
    fputc('"', xml);
}

static void put_test_case(kw_scope *s, FILE *xml, const json_t *row) {
    fputs("  <testcase", xml);
    put_attribute(xml, "classname", field_text(s, row, "status"));
    put_attribute(xml, "name", field_text(s, row, "name"));
    if (json_object_get(row, "file")) put_attribute(xml, "file", field_text(s, row, "file"));
    fputc('>', xml);
    if (has_status(row, "failed") || has_status(row, "skipped") || has_status(row, "waived")) {
        fputs(has_status(row, "failed") ? "<failure" : "<skipped", xml);
        put_attribute(xml, "message", field_text(s, row, "detail"));
        fputs("/>", xml);
    }
    fputs("</testcase>\n", xml);
}

static void put_junit(kw_scope *s, FILE *xml, const void *report) {
    const json_t *rows = json_object_get(report, "results");
    fputs("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuite", xml);
    put_attribute(xml, "name", kw_format(s, "keyway conform %s", field_text(s, report, "device")));
    fprintf(xml, " tests=\"%zu\" failures=\"%lld\" skipped=\"%lld\">\n", json_array_size(rows),
            count_status(rows, "failed"), count_status(rows, "skipped") + count_status(rows, "waived"));
    for (size_t i = 0; i < json_array_size(rows); i++) put_test_case(s, xml, json_array_get(rows, i));
    fputs("</testsuite>\n", xml);
}

void report_results(kw_scope *s, const conform_run *run, json_t *rows) {
    if (!kw_ok(s)) return;
    json_t *report =
        json_pack("{ss sI sO so so}", "device", option_text(run->line, "device", ""), "seed", (json_int_t)run->seed,
                  "results", rows, "waivers", waivers_json(s, run->waivers), "totals", totals_json(rows));
    print_report(s, run->line, report, print_text);
    flush_output(s);
    if (option_given(run->line, "junit")) write_file(s, option_text(run->line, "junit", NULL), put_junit, report);
    json_int_t n_failed = count_status(rows, "failed");
    KW_CHECK(s, n_failed == 0, "%lld of %zu operators and checks have failed", n_failed, json_array_size(rows));
}
