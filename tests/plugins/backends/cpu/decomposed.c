#include "decomposed.h"

static kw_tensor *as_is(kw_tensor *t) {
    return t;
}

static const struct form {
    const char *what;
    kw_dtype dtype;
    kw_tensor *(*arrange)(kw_tensor *t);
    double tolerance;
} forms[] = {
    {"float32", KW_FLOAT32, as_is, 2e-5},
    {"float32, reversed in memory", KW_FLOAT32, reversed_in_memory, 2e-5},
    {"float32, with gaps", KW_FLOAT32, with_gaps, 2e-5},
    {"float16", KW_FLOAT16, as_is, 1e-3},
    {"bfloat16", KW_BFLOAT16, as_is, 8e-3},
    {"bfloat16, with gaps", KW_BFLOAT16, with_gaps, 8e-3},
};

static kw_tensor *in_form(kw_scope *scope, kw_tensor *t, void *data) {
    const struct form *form = data;
    return form->arrange(kw_dtype_kind(t->dtype) == KW_KIND_FLOAT ? kw_to(scope, t, form->dtype) : t);
}

static kw_tensor *in_float64(kw_scope *scope, kw_tensor *t, void *unused) {
    (void)unused;
    return kw_dtype_kind(t->dtype) == KW_KIND_FLOAT ? kw_to(scope, t, KW_FLOAT64) : t;
}

void expect_as_decomposed(const char *name, kw_values given) {
    const kw_op *op = kw_find_op(s, name);
    for (const struct form *form = forms; form < forms + KW_COUNT(forms); form++) {
        kw_value args = kw_map_tensors(s, kw_list_value(given), in_form, (void *)form);
        kw_value wide = kw_map_tensors(s, args, in_float64, NULL);
        kw_values got = kw_invoke(s, op, (kw_values){args.list, args.n}, NULL);
        kw_values want = kw_invoke(s, op, (kw_values){wide.list, wide.n}, NULL);
        EXPECT_OK();
        for (int64_t i = 0; i < got.n; i++) {
            if (want.at[i].tag == KW_TAG_NONE && got.at[i].tag == KW_TAG_NONE) continue;
            const char *why = tensors_differ(in_float64(s, got.at[i].tensor, NULL),
                                             in_float64(s, want.at[i].tensor, NULL), form->tolerance);
            cr_expect_null(why, "result %" PRId64 " of %s%s: %s", i, name, kw_value_text(s, args), why);
        }
    }
}
