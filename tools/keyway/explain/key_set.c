#include "key_set.h"
#include "coverage.h"

#include <keyway/private/library.h>
#include <keyway/thread.h>
#include <string.h>

static void note_changes(kw_scope *s, json_t *changes, kw_keyset before, kw_keyset after, const char *by) {
    const kw_key *keys;
    int64_t n = kw_keys(s, &keys);
    for (int64_t i = 0; i < n; i++) {
        bool is_in = kw_keyset_has(after, keys[i]);
        if (is_in == kw_keyset_has(before, keys[i])) continue;
        const char *change = is_in ? "added" : "removed";
        add_item(s, changes, json_pack("{ss ss ss}", "key", kw_key_name(keys[i]), "change", change, "by", by));
    }
}

/* "CUDA,Conjugate": a new tensor's keys, on the default device unless a backend is named, and the layers named.
 * With the word "inference" it was made in inference mode. */
static kw_keyset described_tensor_keys(kw_scope *s, kw_names words) {
    kw_key home = kw_resolve_device(s, KW_NO_DEVICE).key;
    kw_keyset layers = 0;
    bool is_inference = false;
    for (int64_t i = 0; i < words.n && kw_ok(s); i++) {
        if (strcasecmp(words.at[i], "inference") == 0) {
            is_inference = true;
            continue;
        }
        kw_key key = find_runtime_key(s, words.at[i]);
        const kw_key_info *info = kw_describe_key(s, key);
        if (info && info->is_layer) {
            layers |= kw_keyset_of(key);
        } else {
            home = key;
        }
    }
    const kw_key_info *info = kw_describe_key(s, home);
    return info ? layers | (is_inference ? kw_keyset_of(home) : info->tensor_keys) : 0;
}

/* No tensor can be made for a backend that is absent, and the keys are all that kw_argument_keys reads. */
static kw_value stand_in(kw_scope *s, const kw_param *param, kw_keyset keys) {
    kw_tensor *t = kw_alloc(s, 1, sizeof *t);
    kw_tensor **list = kw_alloc(s, 1, sizeof *list);
    if (!kw_ok(s)) return kw_none();
    t->keys = keys;
    *list = t;
    return param->list_depth > 0 ? kw_tensors_value((kw_tensors){list, 1}) : kw_tensor_value(t);
}

static bool is_required_tensor(const kw_param *param) {
    return param->tag == KW_TAG_TENSOR && !param->optional;
}

static int64_t find_argument(kw_scope *s, const kw_op *op, const char *name) {
    const kw_schema *schema = kw_op_schema(op);
    const char *names[KW_MAX_ARGS];
    for (int i = 0; i < schema->n_args; i++) names[i] = schema->args[i].name;
    return choose_name(s, "argument", name, (kw_names){names, schema->n_args});
}

/* Reads NAME=DESCRIPTION into its place among `args`. Returns a tensor's keys, and 0 for anything else. */
static kw_keyset describe_argument(kw_scope *s, const kw_op *op, const char *text, kw_value *args) {
    const char *equals = strchr(text, '=');
    if (!KW_CHECK(s, equals && equals[1], "--arg takes NAME=DESCRIPTION, such as self=CUDA, not \"%s\"", text))
        return 0;
    int64_t at = find_argument(s, op, kw_format(s, "%.*s", (int)(equals - text), text));
    if (at < 0) return 0;
    const kw_param *param = &kw_op_schema(op)->args[at];
    if (param->tag == KW_TAG_DEVICE) {
        args[at] = kw_device_value(kw_parse_device(s, equals + 1));
    } else if (param->tag == KW_TAG_LAYOUT) {
        args[at] = kw_parse_enum(s, KW_TAG_LAYOUT, equals + 1);
    } else if (KW_CHECK(s, param->tag == KW_TAG_TENSOR,
                        "%s is of type %s, and only a Tensor, Device or Layout has keys", param->name, param->type)) {
        kw_keyset keys = described_tensor_keys(s, split_text(s, equals + 1, ", "));
        kw_keyset of_earlier_items = kw_tensor_count(args[at]) > 0 ? kw_tensor_at(args[at], 0)->keys : 0;
        args[at] = stand_in(s, param, keys | of_earlier_items);
        return keys;
    }
    return 0;
}

/* The arguments that choose keys without being tensors, in words; or what applies without them. */
static const char *placement_source(kw_scope *s, const kw_op *op, const kw_value *args) {
    const char *source = NULL;
    for (int i = 0; i < kw_op_schema(op)->n_args; i++) {
        if (args[i].tag != KW_TAG_DEVICE && args[i].tag != KW_TAG_LAYOUT) continue;
        const char *name = kw_op_schema(op)->args[i].name;
        source = source ? kw_format(s, "%s and the argument %s", source, name) : kw_format(s, "the argument %s", name);
    }
    return source ? source : "the default device";
}

static kw_keyset described_argument_keys(kw_scope *s, const kw_op *op, kw_names descriptions, json_t *changes) {
    kw_value args[KW_MAX_ARGS] = {0};
    for (int i = 0; i < kw_op_schema(op)->n_args; i++) {
        const kw_param *param = &kw_op_schema(op)->args[i];
        if (is_required_tensor(param)) args[i] = stand_in(s, param, 0);
    }
    kw_keyset of_tensors = 0;
    for (int64_t i = 0; i < descriptions.n && kw_ok(s); i++) {
        kw_keyset keys = describe_argument(s, op, descriptions.at[i], args);
        const char *name = descriptions.at[i];
        note_changes(s, changes, 0, keys, kw_format(s, "the argument %.*s", (int)strcspn(name, "="), name));
        of_tensors |= keys;
    }
    if (!kw_ok(s)) return 0;
    kw_keyset keys = kw_argument_keys(s, op, args);
    note_changes(s, changes, of_tensors, keys, placement_source(s, op, args));
    return keys;
}

/* With nothing described, the first tensor argument is an ordinary one on the default device. */
static kw_names assumed_descriptions(kw_scope *s, const kw_op *op) {
    const kw_schema *schema = kw_op_schema(op);
    const char **description = kw_alloc(s, 1, sizeof *description);
    for (int i = 0; i < schema->n_args && kw_ok(s); i++) {
        if (!is_required_tensor(&schema->args[i])) continue;
        *description = kw_format(s, "%s=%s", schema->args[i].name, kw_key_name(kw_resolve_device(s, KW_NO_DEVICE).key));
        return (kw_names){description, 1};
    }
    return (kw_names){0};
}

/* A set with no backend in it could not be dispatched, so the default device supplies one. */
static kw_keyset listed_keys(kw_scope *s, key_list listed, kw_keyset keys, json_t *changes) {
    kw_keyset before = keys;
    bool has_backend = keys != 0;
    for (int64_t i = 0; i < listed.n && kw_ok(s); i++) {
        keys |= kw_keyset_of(listed.at[i]);
        const kw_key_info *info = kw_describe_key(s, listed.at[i]);
        if (info && info->backend) has_backend = true;
    }
    note_changes(s, changes, before, keys, "--keys");
    if (has_backend) return keys;
    kw_keyset placed = keys | kw_keyset_of(kw_resolve_device(s, KW_NO_DEVICE).key);
    note_changes(s, changes, keys, placed, "the default device");
    return placed;
}

static void enter_inference_mode(kw_scope *s) {
    kw_set_inference_mode(s, true);
}

static void enter_no_grad(kw_scope *s) {
    kw_set_grad_enabled(s, false);
}

static const struct guard {
    const char *name;
    void (*enter)(kw_scope *s);
} guards[] = {
    {"inference", enter_inference_mode},
    {"no-grad", enter_no_grad},
    {"below-autograd", kw_below_autograd},
    {"below-inplace-or-view", kw_below_inplace_or_view},
};

static void enter_guard(kw_scope *s, const char *option, const char *word) {
    if (strcmp(option, "include") == 0) {
        kw_include(s, kw_find_key(s, word), true);
    } else if (strcmp(option, "exclude") == 0) {
        kw_exclude(s, kw_find_key(s, word), true);
    } else {
        const char *names[KW_COUNT(guards)];
        for (int64_t i = 0; i < KW_COUNT(guards); i++) names[i] = guards[i].name;
        int64_t found = choose_name(s, "guard", word, (kw_names){names, KW_COUNT(guards)});
        if (found >= 0) guards[found].enter(s);
    }
}

static kw_keyset in_this_thread(const kw_scope *s, kw_keyset keys) {
    return (keys | kw_included(s)) & ~kw_excluded(s);
}

/* The guards are the real ones, entered in the command line's order, and last as long as the scope. */
static kw_keyset apply_guards(kw_scope *s, const invocation *line, kw_keyset of_arguments, json_t *changes) {
    note_changes(s, changes, of_arguments, in_this_thread(s, of_arguments), "every thread's default");
    for (int64_t i = 0; i < line->n_options; i++) {
        const char *option = line->options[i].row->name;
        if (strcmp(option, "guard") != 0 && strcmp(option, "include") != 0 && strcmp(option, "exclude") != 0) continue;
        kw_names words = split_text(s, line->options[i].value, ", ");
        for (int64_t j = 0; j < words.n; j++) {
            kw_keyset before = in_this_thread(s, of_arguments);
            enter_guard(s, option, words.at[j]);
            const char *by = kw_format(s, "--%s %s", option, words.at[j]);
            note_changes(s, changes, before, in_this_thread(s, of_arguments), by);
        }
    }
    return in_this_thread(s, of_arguments);
}

kw_keyset derive_key_set(kw_scope *s, const invocation *line, const kw_op *op, json_t *changes) {
    kw_names descriptions = option_values(s, line, "arg");
    key_list listed = find_runtime_keys(s, option_list(s, line, "keys"));
    kw_keyset keys = 0;
    if (descriptions.n > 0 || listed.n == 0) {
        keys = described_argument_keys(s, op, descriptions.n > 0 ? descriptions : assumed_descriptions(s, op), changes);
    }
    if (listed.n > 0) keys = listed_keys(s, listed, keys, changes);
    keys = apply_guards(s, line, keys, changes);
    blame_usage(s);
    return keys;
}
