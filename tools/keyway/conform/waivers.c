/* The file of waivers and tolerances. docs/command.md has its form. */
#include "conform.h"
#include "io/ini_file.h"

#include <fnmatch.h>
#include <keyway/inspect.h>
#include <keyway/private/library.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A pattern may leave out the namespace and the overload. */
static bool waiver_covers(const waiver *w, const char *name) {
    const char *bare = strrchr(name, ':') && !strchr(w->pattern, ':') ? strrchr(name, ':') + 1 : name;
    char stem[strlen(bare) + 1];
    snprintf(stem, sizeof stem, "%.*s", (int)strcspn(bare, "."), bare);
    return fnmatch(w->pattern, bare, FNM_CASEFOLD) == 0 || fnmatch(w->pattern, stem, FNM_CASEFOLD) == 0;
}

static const waiver *last_that_applies(const waiver *list, const char *name, kw_dtype dtype, bool waives) {
    const waiver *last = NULL;
    for (const waiver *w = list; w; w = w->next) {
        bool is_wanted = (w->reason != NULL) == waives && (w->dtype == KW_NO_DTYPE || w->dtype == dtype);
        if (is_wanted && waiver_covers(w, name)) last = w;
    }
    return last;
}

const char *waiver_reason(const waiver *list, const char *name, kw_dtype dtype) {
    const waiver *found = last_that_applies(list, name, dtype, true);
    return found ? found->reason : NULL;
}

double waiver_tolerance(const waiver *list, const char *name, kw_dtype dtype) {
    const waiver *found = last_that_applies(list, name, dtype, false);
    return found ? found->tolerance : -1;
}

typedef struct reading {
    kw_names known;
    waiver **end;
} reading;

static void check_pattern(kw_scope *s, const waiver *w, kw_names known) {
    if (!KW_CHECK(s, *w->pattern, "this comes before any [operator]")) return;
    for (int64_t i = 0; i < known.n; i++) {
        if (waiver_covers(w, known.at[i])) return;
    }
    const char *whole = strchr(w->pattern, ':') ? w->pattern : kw_format(s, "aten::%s", w->pattern);
    kw_fail(s, KW_INVALID, "no operator or check matches [%s]; the nearest is \"%s\"", w->pattern,
            kw_nearest_name(whole, known));
}

static void read_value(kw_scope *s, waiver *w, const char *name, const char *value) {
    if (strcasecmp(name, "waive") == 0) {
        KW_CHECK(s, *value, "a waiver needs a reason");
        KW_CHECK(s, adopt_json(s, json_string(value) ?: json_null()) != json_null(), "save the file as UTF-8");
        w->reason = value;
    } else if (KW_CHECK(s, strcasecmp(name, "tolerance") == 0, "unknown setting \"%s\"; the nearest is \"%s\"", name,
                        kw_nearest_name(name, KW_NAMES("waive", "tolerance")))) {
        char *end;
        w->tolerance = strtod(value, &end);
        KW_CHECK(s, *value && !*end && isfinite(w->tolerance) && w->tolerance >= 0,
                 "a tolerance is a number, 0 or more, not \"%s\"", value);
    }
}

static void take_line(kw_scope *s, const ini_line *line, void *data) {
    reading *r = data;
    waiver *w = kw_alloc(s, 1, sizeof *w);
    if (!w) return;
    *w = (waiver){ini_trimmed(s, line->section), KW_NO_DTYPE, .place = line->place};
    check_pattern(s, w, r->known);
    const char *dot = strchrnul(line->name, '.');
    if (*dot) w->dtype = (kw_dtype)kw_parse_enum(s, KW_TAG_DTYPE, dot + 1).i;
    const char *name = kw_format(s, "%.*s", (int)(dot - line->name), line->name);
    read_value(s, w, name, ini_trimmed(s, line->value));
    kw_error_context(s, "%s", line->place);
    *r->end = w;
    r->end = &w->next;
}

const waiver *read_waivers(kw_scope *s, const char *path, kw_names known) {
    waiver *first = NULL;
    read_ini_file(s, path, "the waivers", take_line, &(reading){known, &first});
    return kw_ok(s) ? first : NULL;
}
