/* What `keyway run` does with a model's results. */
#include "run.h"

#include <math.h>
#include <stdio.h>

enum { VALUES_SHOWN = 10 };

void write_outputs(kw_scope *s, const invocation *line, const char *path, kw_dict outputs) {
    const char *extension = strrchr(path, '.');
    if (outputs.n == 1 || !extension || strcasecmp(extension, ".npy") != 0) {
        kw_write_tensors(s, path, outputs);
        return;
    }
    const char **numbered = kw_alloc(s, outputs.n, sizeof *numbered);
    for (int64_t i = 0; i < outputs.n && kw_ok(s); i++) {
        if (!outputs.at[i].tensor) continue;
        numbered[i] = kw_format(s, "%.*s_%" PRId64 "%s", (int)(extension - path), path, i, extension);
        check_destination(s, line, numbered[i], "input");
    }
    for (int64_t i = 0; i < outputs.n && kw_ok(s); i++) {
        if (!numbered[i]) continue;
        kw_write_tensors(s, numbered[i], (kw_dict){&outputs.at[i], 1});
        if (kw_ok(s)) printf("%s: %s\n", outputs.at[i].name, numbered[i]);
    }
}

static kw_value element(kw_scope *s, const kw_tensor *t, int64_t i) {
    return kw_load_element(s, t->dtype, (const char *)kw_data(t) + i * kw_dtype_size(t->dtype));
}

static void print_first_values(kw_scope *s, const kw_tensor *t) {
    for (int64_t i = 0; i < t->numel && i < VALUES_SHOWN; i++) {
        kw_value v = element(s, t, i);
        printf("%s%s", i == 0 ? "\n  " : " ", v.tag == KW_TAG_FLOAT ? kw_format(s, "%.5g", v.f) : kw_value_text(s, v));
    }
    if (t->numel > VALUES_SHOWN) printf(" ...");
}

/* NaNs are counted, and left out of the rest. */
static void print_statistics(kw_scope *s, const kw_tensor *t) {
    double min = NAN;
    double max = NAN;
    double sum = 0;
    int64_t n_nans = 0;
    for (int64_t i = 0; i < t->numel; i++) {
        double x = kw_as_float(element(s, t, i));
        min = fmin(min, x);
        max = fmax(max, x);
        sum += isnan(x) ? 0 : x;
        n_nans += isnan(x) ? 1 : 0;
    }
    if (n_nans < t->numel) printf(", min %.5g, mean %.5g, max %.5g", min, sum / (double)(t->numel - n_nans), max);
    if (n_nans > 0) printf(", %" PRId64 " NaN", n_nans);
}

void print_outputs(kw_scope *s, kw_dict outputs) {
    for (int64_t i = 0; i < outputs.n; i++) {
        const kw_tensor *t = outputs.at[i].tensor;
        printf("%s: %s", outputs.at[i].name, kw_value_text(s, kw_tensor_value(t)));
        if (t && (t->flags & KW_IS_HOST)) {
            if (t->numel > VALUES_SHOWN && kw_dtype_kind(t->dtype) != KW_KIND_COMPLEX) print_statistics(s, t);
            print_first_values(s, t);
        }
        printf("\n");
    }
}
