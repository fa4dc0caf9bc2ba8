/* FlexAttention with formulas in Python. */
#include "binding.h"

#include <keyway/flex.h>

typedef struct formulas {
    PyObject *score_mod, *mask_mod;
} formulas;

static kw_tensor *call_formula(kw_scope *s, const char *name, PyObject *formula, kw_tensors inputs) {
    kw_value args[5];
    for (int64_t i = 0; i < inputs.n; i++) args[i] = kw_tensor_value(inputs.at[i]);
    kw_value result = call_python(s, formula, (kw_values){args, inputs.n});
    bool fits =
        KW_CHECK(s, result.tag == KW_TAG_TENSOR, "%s must return a tensor, not %s", name, kw_value_text(s, result));
    return fits ? result.tensor : kw_placeholder();
}

static kw_tensor *score_mod(kw_scope *s, kw_tensor *score, kw_flex_position at, void *data) {
    kw_tensors inputs = KW_TENSORS(score, at.batch, at.head, at.query, at.key);
    return call_formula(s, "score_mod", ((formulas *)data)->score_mod, inputs);
}

static kw_tensor *mask_mod(kw_scope *s, kw_flex_position at, void *data) {
    return call_formula(s, "mask_mod", ((formulas *)data)->mask_mod, KW_TENSORS(at.batch, at.head, at.query, at.key));
}

/* (query, key, value, score_mod, mask_mod, scale) */
static kw_value flex_attention(kw_scope *s, const kw_value *args) {
    formulas given = {unbox(args[3].object), unbox(args[4].object)};
    kw_flex_options options = {sizeof options, given.score_mod == Py_None ? NULL : score_mod,
                               given.mask_mod == Py_None ? NULL : mask_mod, &given, args[5]};
    return kw_tensor_value(kw_flex_attention(s, args[0].tensor, args[1].tensor, args[2].tensor, &options));
}

const service attention_services[] = {
    {"flex_attention", "tttppf", flex_attention, LONG},
    {NULL},
};
