/* Why a call cannot be made. */
#include "arguments.h"

const char *plugin_search_note = "no plugin directory was searched";

void refuse_arguments(kw_scope *s, const kw_op *op, const kw_value *args, int64_t n_args, int64_t n_results) {
    const kw_schema *schema = kw_op_schema(op);
    if (!schema) {
        if (!check_started(s)) return;
        kw_fail(s, KW_UNSUPPORTED, "the schema is missing: no loaded plugin defines it; %s", plugin_search_note);
    } else if (KW_CHECK(s, n_args == schema->n_args && n_results == schema->n_results,
                        "called with %" PRId64 " arguments and %" PRId64 " results, but it is %s", n_args, n_results,
                        schema->text)) {
        FOR_EACH_BIT(i, LOAD(op->definition)->tensor_args) {
            if (args[i].tag == KW_TAG_TENSOR) continue;
            kw_fail(s, KW_INVALID, "the argument \"%s\" must be a tensor, not %s", schema->args[i].name,
                    kw_value_text(s, args[i]));
        }
        FOR_EACH_BIT(i, LOAD(op->definition)->full_lists) {
            if (lacks_a_tensor(args[i]))
                kw_fail(s, KW_INVALID, "one of the tensors in \"%s\" is None", schema->args[i].name);
        }
    }
    kw_fail(s, KW_INVALID, "its schema changed during the call");
    error_leaves_op(s, op);
}

/* The backend keys, of loaded plugins, for which the operator has a kernel. The fallback of a layout does not count,
 * as it is there for every operator, mostly to refuse. */
static const char *serving_keys(kw_scope *s, const kw_op *op) {
    const kw_key *all;
    const char *text = "";
    for (int64_t i = kw_keys(s, &all) - 1; i >= 0; i--) {
        bool is_loaded = key_claim(all[i]) && key_claim(kw_key_on(ID_Dense, all[i]));
        if (!(keys.functionalities[id_of(all[i])].traits & LAYOUT) || !is_loaded) continue;
        const kw_entry_info *entry = kw_table_entry(s, op, all[i], 0);
        if (!entry || entry->outcome != KW_ENTRY_RUNS || (entry->is_fallback && id_of(all[i]) != ID_Dense)) continue;
        text = kw_format(s, "%s%s%s", text, *text ? ", " : "", kw_key_name(all[i]));
    }
    return *text ? text : "none";
}

static void refuse_missing(kw_call *c, const kw_entry *entry) {
    kw_scope *s = &c->scope;
    const functionality *row = &keys.functionalities[id_of(entry->key)];
    const char *key = kw_key_name(entry->key);
    const kw_entry *winner = top_entry(entry->table, row->bit);
    if (!entry->key) {
        kw_fail(s, KW_UNSUPPORTED, "every key of the call is excluded or falls through");
    } else if (winner != entry) {
        kw_fail(s, KW_UNSUPPORTED, "the %s kernel of \"%s\" declined these arguments, and there is no other", key,
                winner->info.plugin ?: "");
    } else if (!(row->traits & LAYOUT)) {
        kw_fail(s, KW_UNSUPPORTED, "the layer %s has no kernel for it and no fallback", key);
    } else if (kw_require_key(s, kw_key_on(ID_Dense, entry->key)) && kw_require_key(s, entry->key)) {
        const char *device = kw_device_text(s, (kw_device){kw_key_on(ID_Dense, entry->key), -1});
        const char *layout = enum_name(KW_TAG_LAYOUT, row->layouts ? __builtin_ctz(row->layouts) : KW_STRIDED);
        kw_fail(s, KW_UNSUPPORTED,
                "no kernel for the device %s and the layout %s (key %s).\nBackends with one: %s.\n"
                "`keyway explain %s --keys %s` shows the table.",
                device, layout, key, serving_keys(s, c->op), c->op->name, key);
    }
}

static bool would_record_history(kw_call *c) {
    uint32_t flags = 0;
    for (int i = 0; i < c->n_args; i++) {
        for (int64_t j = 0; j < kw_tensor_count(c->args[i]); j++) {
            const kw_tensor *t = kw_tensor_at(c->args[i], j);
            if (t) flags |= t->flags;
        }
    }
    return flags & KW_REQUIRES_GRAD && kw_grad_enabled(&c->scope);
}

/* A call with nothing to record passes the other autograd keys too: that of a dense operand would take it for its own.
 */
static void refuse_disabled(kw_call *c, kw_key key) {
    if (keys.functionalities[id_of(key)].traits & AUTOGRAD && !would_record_history(c)) {
        c->keys &= ~keys.autograd;
        return kw_redispatch(c);
    }
    kw_require_key(&c->scope, key);
}

void refuse_call(kw_call *c) {
    kw_scope *s = &c->scope;
    const kw_entry *entry = c->internal_entry;
    const char *key = kw_key_name(entry->key);
    switch (entry->info.outcome) {
    case KW_ENTRY_DISABLED: refuse_disabled(c, entry->key); break;
    case KW_ENTRY_CONFLICTS:
        kw_fail(s, KW_UNSUPPORTED,
                "\"%s\" and \"%s\" both have a kernel for %s, and neither overrides the other; "
                "remove one of them",
                entry->info.plugin, entry->info.next->plugin, key);
        break;
    case KW_ENTRY_AMBIGUOUS:
        kw_fail(s, KW_UNSUPPORTED,
                "%s is ambiguous, as there is both a CompositeImplicitAutograd kernel and one for a "
                "layout under it; register a kernel for %s",
                key, key);
        break;
    default: refuse_missing(c, entry);
    }
}
