#include "effects.h"

#include <keyway/private/library.h>
#include <keyway/private/words.h>

const kw_graph *graph_in(kw_value v) {
    return v.tag == KW_TAG_OBJECT && strcmp(v.object->type->name, "Graph") == 0 ? (const kw_graph *)v.object : NULL;
}

/* A bit for each argument that the tag lists. `tag` ends with its "=". */
static uint64_t tagged_arguments(const kw_schema *schema, const char *tag) {
    const char *at = strstr(schema->tags, tag);
    if (!at) return 0;
    uint64_t listed = 0;
    for (at += strlen(tag) - 1; *at == '=' || *at == ',';) {
        const char *name = at + 1;
        size_t length = strcspn(name, ", ");
        for (int32_t i = 0; i < schema->n_args; i++) {
            const char *own = schema->args[i].name;
            listed |= (uint64_t)(strncmp(own, name, length) == 0 && !own[length]) << i;
        }
        at = name + length;
    }
    return listed;
}

static bool may_hold(uint64_t condition, const kw_value *args) {
    FOR_EACH_BIT(i, args ? condition : 0) {
        if (kw_is_number(args[i]) && kw_as_float(args[i]) == 0) return false;
    }
    return true;
}

static bool is_in_own_namespace(const kw_op *op) {
    static const char *const prefixes[] = {"aten::", "fused::", "higher_order::", "prim::", "sym::"};
    for (int64_t i = 0; i < KW_COUNT(prefixes); i++) {
        if (strncmp(kw_op_name(op), prefixes[i], strlen(prefixes[i])) == 0) return true;
    }
    return false;
}

static void add_effects_within(effects *outer, const kw_graph *graph) {
    for (int64_t i = 0; i < kw_graph_node_count(graph); i++) {
        const kw_node *node = kw_graph_node(graph, i);
        effects inner = effects_of(node->op, node->args.at);
        outer->writes_within |= inner.written || inner.writes_within;
        outer->is_random |= inner.is_random;
        outer->checks_indices |= inner.checks_indices || node->n_results == 0;
        outer->reads_layout |= inner.reads_layout;
        outer->is_unknown |= inner.is_unknown;
    }
}

effects effects_of(const kw_op *op, const kw_value *args) {
    const kw_schema *schema = kw_op_schema(op);
    if (!schema) return (effects){.is_unknown = true};
    uint64_t random_condition = tagged_arguments(schema, "random_if=");
    effects e = {.aliased = tagged_arguments(schema, "may_alias="),
                 .is_random = random_condition ? may_hold(random_condition, args) : has_word(schema->tags, "random"),
                 .checks_indices = has_word(schema->tags, "checks_indices"),
                 .reads_layout = has_word(schema->tags, "reads_layout"),
                 .is_unknown = !is_in_own_namespace(op) && !has_word(schema->tags, "pure")};
    if (may_hold(tagged_arguments(schema, "writes_if="), args)) e.written = tagged_arguments(schema, "also_writes=");
    uint32_t returned = 0;
    for (int32_t i = 0; i < schema->n_results; i++) returned |= schema->results[i].alias;
    for (int32_t i = 0; i < schema->n_args; i++) {
        if (args && args[i].tag == KW_TAG_NONE) e.written &= ~(UINT64_C(1) << i);
        e.written |= (uint64_t)schema->args[i].written << i;
        e.aliased |= (uint64_t)((schema->args[i].alias & returned) != 0) << i;
        if (args && graph_in(args[i])) add_effects_within(&e, graph_in(args[i]));
    }
    return e;
}
