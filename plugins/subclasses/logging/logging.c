/* LoggingTensor and LoggingMode: they write each call to a stream, and can stop at the first that makes a NaN. */
#include <keyway/logging.h>
#include <keyway/plugin.h>
#include <keyway/shapes.h>
#include <math.h>

struct kw_logger {
    kw_object object;
    FILE *stream;
    bool stops_at_nan;
};

static kw_key meta_key;

static const char *values_text(kw_scope *s, const kw_value *values, int n) {
    const char *text = "";
    for (int i = 0; i < n; i++) text = kw_format(s, "%s%s%s", text, i ? ", " : "", kw_value_text(s, values[i]));
    return text;
}

static bool leaf_has_nan(kw_scope *s, kw_tensor *t) {
    bool can_have = kw_is_inexact(t->dtype) && t->layout == KW_STRIDED && !kw_keyset_has(t->keys, meta_key);
    return can_have && kw_is_nonzero(s, kw_any(s, kw_isnan(s, t)));
}

/* No mode sees the search. */
static bool has_nan(kw_scope *outer, kw_value v) {
    if (kw_is_number(v)) return isnan(kw_as_float(v));
    kw_scope scope = kw_scope_within(outer), *s = &scope;
    kw_set_modes(s, KW_DISPATCH_STAGE, NULL);
    bool found = false;
    for (int64_t i = 0; i < kw_tensor_count(v); i++) {
        kw_tensors leaves = kw_tensor_at(v, i) ? kw_leaves(s, kw_tensor_at(v, i)) : (kw_tensors){0};
        for (int64_t j = 0; j < leaves.n; j++) found = found || leaf_has_nan(s, leaves.at[j]);
    }
    kw_scope_close(s);
    return found;
}

static bool reads_nan(kw_call *c) {
    const kw_param *params = kw_op_schema(c->op)->args;
    for (int i = 0; i < c->n_args; i++) {
        bool is_out = params[i].written && params[i].keyword_only;
        if (!is_out && has_nan(&c->scope, c->args[i])) return true;
    }
    return false;
}

static bool gave_nan(kw_call *c) {
    const kw_schema *schema = kw_op_schema(c->op);
    for (int i = 0; i < c->n_args; i++) {
        if (schema->args[i].written && has_nan(&c->scope, c->args[i])) return true;
    }
    for (int i = 0; i < c->n_results && kw_ok(&c->scope); i++) {
        if (!schema->results[i].written && has_nan(&c->scope, c->results[i])) return true;
    }
    return false;
}

/* What a view or new memory shows was not computed by the call. */
static bool computes(const kw_op *op) {
    return !kw_op_schema(op)->is_view && !kw_op_has_tag(op, "inplace_view") && !kw_op_has_tag(op, "uninitialized");
}

static void run_logged(kw_call *c, kw_kernel run) {
    kw_scope *s = kw_call_scope(c);
    const kw_logger *logger = kw_this_hook(c)->state;
    const char *args = values_text(s, c->args, c->n_args);
    bool watches = logger->stops_at_nan && computes(c->op) && !reads_nan(c);
    run(c);
    if (logger->stream) {
        const char *outcome = kw_ok(s) ? values_text(s, c->results, c->n_results) : "failed";
        fprintf(logger->stream, "%s(%s) -> %s\n", kw_op_name(c->op), args, *outcome ? outcome : "()");
    }
    if (watches && gave_nan(c)) kw_fail(s, KW_INVALID, "it made a NaN from arguments that have none: %s", args);
}

static void run_on_inner(kw_call *c) {
    kw_values results = kw_hook_call_inner(c, 0);
    kw_hook_return_wrapped(c, &results, 1);
}

static void dispatch_subclass(kw_call *c) {
    run_logged(c, run_on_inner);
}

static void dispatch_mode(kw_call *c) {
    run_logged(c, kw_hook_forward);
}

static const kw_subclass logging_subclass = {sizeof(kw_subclass), "LoggingTensor", .dispatch = dispatch_subclass};
static const kw_mode logging_mode = {sizeof(kw_mode), "LoggingMode", .dispatch = dispatch_mode};

static kw_logger *new_logger(kw_scope *s, FILE *stream, bool stops_at_nan) {
    static const kw_type type = {"Logger", NULL};
    kw_logger *logger = kw_object_new(s, &type, sizeof *logger);
    if (logger) *logger = (kw_logger){logger->object, stream, stops_at_nan};
    return logger;
}

static const kw_logging_service service = {sizeof service, &logging_subclass, &logging_mode, new_logger};

static void init(kw_scope *s) {
    meta_key = kw_find_key(s, "Meta");
    kw_provide(s, "logging", &service);
}

KW_PLUGIN(.name = "logging", .needs = "aten hooks", .init = init);
