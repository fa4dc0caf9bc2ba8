/* TwoTensor: every call runs on both halves. */
#include <keyway/plugin.h>
#include <keyway/shapes.h>
#include <keyway/two.h>
#include <math.h>

static void dispatch_two(kw_call *c);

static const kw_subclass two_subclass = {sizeof(kw_subclass), "TwoTensor", .dispatch = dispatch_two};

static bool check_alike(kw_scope *s, const kw_tensor *a, const kw_tensor *b) {
    if (!KW_CHECK(s, a && b, "a half of a TwoTensor is NULL")) return false;
    bool alike = a->dtype == b->dtype && a->layout == b->layout && kw_same_ints(kw_sizes(a), kw_sizes(b));
    return KW_CHECK(s, alike && kw_same_device(a->device, b->device),
                    "the halves of a TwoTensor differ: %s on %s, and %s on %s", kw_tensor_text(s, a),
                    kw_device_text(s, a->device), kw_tensor_text(s, b), kw_device_text(s, b->device));
}

static kw_tensor *make_two(kw_scope *s, kw_tensor *a, kw_tensor *b) {
    return check_alike(s, a, b) ? kw_wrap(s, (kw_parts){&two_subclass, KW_TENSORS(a, b)}) : kw_placeholder();
}

/* As an operator, the check can be traced, and passes where there is no data. */
static void check_equal(kw_scope *s, kw_tensor *a, kw_tensor *b, const char *otherwise) {
    kw_tensor *same = kw_isclose_ex(s, a, b, 0, 0, true);
    kw__assert_async_msg(s, kw_all(s, same), otherwise);
}

static kw_tensor *agreed_half(kw_scope *s, kw_tensor *t) {
    if (!kw_is_instance(s, t, &two_subclass)) return t;
    kw_tensor *const *halves = kw_parts_of(s, t)->inner.at;
    check_equal(s, halves[0], halves[1], "the halves of a TwoTensor have different values");
    return kw_hold(s, kw_tensor_value(halves[0])).tensor ?: kw_placeholder();
}

static bool same_number(kw_value a, kw_value b) {
    if (a.tag == KW_TAG_COMPLEX) {
        return same_number(kw_float(a.floats[0]), kw_float(b.floats[0])) &&
               same_number(kw_float(a.floats[1]), kw_float(b.floats[1]));
    }
    return a.tag == KW_TAG_FLOAT ? a.f == b.f || (isnan(a.f) && isnan(b.f)) : a.i == b.i;
}

static void check_results(kw_scope *s, kw_value a, kw_value b) {
    if (kw_is_number(a) && !same_number(a, b)) {
        kw_fail(s, KW_INVALID, "the halves of a TwoTensor give %s and %s", kw_value_text(s, a), kw_value_text(s, b));
    }
    for (int64_t i = 0; i < kw_tensor_count(a) && i < kw_tensor_count(b); i++) {
        if (kw_tensor_at(a, i)) check_alike(s, kw_tensor_at(a, i), kw_tensor_at(b, i));
    }
}

/* A plain tensor must not be written twice, so the second half writes to a copy of it. */
static kw_tensor *pair_with_copy(kw_scope *s, kw_tensor *t, void *any_paired) {
    if (kw_is_instance(s, t, &two_subclass)) return t;
    *(bool *)any_paired = true;
    return make_two(s, t, kw_clone(s, t));
}

static void write_to_plain(kw_call *c, const kw_value *paired) {
    kw_scope *s = kw_call_scope(c);
    kw_hook_call(c, paired);
    for (int i = 0; i < c->n_args; i++) {
        for (int64_t j = 0; j < kw_tensor_count(paired[i]) && kw_ok(s); j++) {
            const kw_tensor *pair = kw_tensor_at(paired[i], j);
            if (pair == kw_tensor_at(c->args[i], j)) continue;
            kw_tensor *const *halves = kw_parts_of(s, pair)->inner.at;
            check_equal(s, halves[0], halves[1], "the halves of a TwoTensor wrote different values to a plain tensor");
        }
    }
}

static void dispatch_two(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_param *params = kw_op_schema(c->op)->args;
    kw_value paired[KW_MAX_ARGS];
    bool any_paired = false;
    for (int i = 0; i < c->n_args; i++) {
        paired[i] = params[i].written ? kw_map_tensors(s, c->args[i], pair_with_copy, &any_paired) : c->args[i];
    }
    if (any_paired) return write_to_plain(c, paired);

    kw_values results[2];
    for (int half = 0; half < 2; half++) results[half] = kw_hook_call_inner(c, half);
    for (int i = 0; i < c->n_results && kw_ok(s); i++) check_results(s, results[0].at[i], results[1].at[i]);
    kw_hook_return_wrapped(c, results, 2);
}

static const kw_two_service service = {sizeof service, &two_subclass, make_two, agreed_half};

static void init(kw_scope *s) {
    kw_provide(s, "two", &service);
}

KW_PLUGIN(.name = "two", .needs = "aten hooks", .init = init);
