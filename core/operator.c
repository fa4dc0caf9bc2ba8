/* Operators by name. */
#include "registry.h"

#include <search.h>
#include <string.h>

static const definition undefined = {.n_args = -1};
static void *tree;
static int64_t n_ops;
static kw_op *latest; /* A plugin names one operator several times in a row. */

static int by_name(const void *a, const void *b) {
    return strcmp(((const kw_op *)a)->name, ((const kw_op *)b)->name);
}

static kw_op *existing_op(const char *name) {
    if (latest && strcmp(latest->name, name) == 0) return latest;
    kw_op **found = tfind(&(kw_op){.name = name}, &tree, by_name);
    return found ? latest = *found : NULL;
}

static kw_op *new_op(kw_scope *s, const char *name) {
    if (!KW_CHECK(s, is_op_name(name), "\"%s\" is not an operator's name; write namespace::name.overload", name))
        return NULL;
    size_t bytes = strlen(name) + 1;
    kw_op *op = calloc(1, sizeof *op + bytes);
    if (op) op->name = memcpy(op + 1, name, bytes);
    if (!op || !tsearch(op, &tree, by_name)) {
        free(op);
        fail_out_of_memory(s);
        return NULL;
    }
    refresh_op(op);
    n_ops++;
    return latest = op;
}

const kw_op *kw_op_named(kw_scope *s, const char *name) {
    if (!kw_ok(s)) return NULL;
    lock_registry();
    kw_op *op = existing_op(name) ?: new_op(s, name);
    unlock_registry();
    return op;
}

static void refuse_unknown(kw_scope *s, const char *name) {
    const kw_op *const *ops;
    int64_t n = kw_ops(s, &ops);
    const char **names = kw_alloc(s, n, sizeof *names);
    if (!names) return;
    for (int64_t i = 0; i < n; i++) names[i] = ops[i]->name;
    if (n > 0) {
        kw_fail(s, KW_UNSUPPORTED, "unknown operator %s; the nearest is %s", name,
                kw_nearest_name(name, (kw_names){names, n}));
    } else if (check_started(s)) {
        kw_fail(s, KW_UNSUPPORTED, "unknown operator %s: no loaded plugin defines any; %s", name, plugin_search_note);
    }
}

const kw_op *kw_find_op(kw_scope *s, const char *name) {
    if (!kw_ok(s)) return NULL;
    lock_registry();
    const kw_op *op = existing_op(name);
    unlock_registry();
    if (op && kw_op_schema(op)) return op;
    refuse_unknown(s, name);
    return NULL;
}

const char *kw_op_name(const kw_op *op) {
    return op->name;
}

const kw_schema *kw_op_schema(const kw_op *op) {
    const definition *defined = LOAD(op->definition);
    return defined == &undefined ? NULL : &defined->schema;
}

const kw_rules *kw_op_rules(const kw_op *op) {
    return LOAD(op->rules);
}

bool kw_op_has_tag(const kw_op *op, const char *tag) {
    const kw_schema *schema = kw_op_schema(op);
    return schema && has_word(schema->tags, tag);
}

int32_t kw_op_arg_index(const kw_op *op, const char *name) {
    const kw_schema *schema = kw_op_schema(op);
    for (int32_t i = 0; schema && i < schema->n_args; i++) {
        if (strcmp(schema->args[i].name, name) == 0) return i;
    }
    return -1;
}

static uint64_t n_refreshes;
static kw_op *first_with_table;

uint64_t kw_tables_version(void) {
    return LOAD(n_refreshes);
}

static void forget_tables(kw_op *op) {
    for (int b = 0; b < MAX_BACKENDS; b++) STORE(op->tables[b], &no_table);
}

void refresh_op(kw_op *op) {
    const definition *defined = &undefined;
    const kw_rules *rules = NULL;
    for (const kw_registration *r = op->newest; r; r = r->older) {
        if (r->kind == SCHEMA && !r->removed) defined = r->data;
        if (r->kind == RULES && !r->removed) rules = &r->rules;
    }
    STORE(op->definition, defined);
    STORE(op->rules, rules);
    forget_tables(op);
    STORE(n_refreshes, n_refreshes + 1);
}

void note_first_table(kw_op *op) {
    op->next_with_table = first_with_table;
    first_with_table = op;
}

void refresh_all_ops(void) {
    for (kw_op *op = first_with_table; op; op = op->next_with_table) forget_tables(op);
    STORE(n_refreshes, n_refreshes + 1);
}

static void collect_node(const void *node, VISIT visit, void *cursor) {
    const kw_op *op = *(kw_op *const *)node;
    if ((visit == postorder || visit == leaf) && kw_op_schema(op)) *(*(const kw_op ***)cursor)++ = op;
}

int64_t kw_ops(kw_scope *s, const kw_op *const **list) {
    lock_registry();
    const kw_op **first = kw_alloc(s, n_ops, sizeof *first);
    const kw_op **end = first;
    if (first) twalk_r(tree, collect_node, &end);
    unlock_registry();
    *list = first;
    return end - first;
}

static void collect_unmet(const void *node, VISIT visit, void *cursor) {
    const kw_op *op = *(kw_op *const *)node;
    if ((visit != postorder && visit != leaf) || kw_op_schema(op)) return;
    const kw_registration *r = op->newest;
    while (r && (r->kind != KERNEL || !in_force(r))) r = r->older;
    if (r) *(*(const kw_registration ***)cursor)++ = r;
}

int64_t unmet_kernels(kw_scope *s, const kw_registration *const **list) {
    lock_registry();
    const kw_registration **first = kw_alloc(s, n_ops, sizeof *first), **end = first;
    if (first) twalk_r(tree, collect_unmet, &end);
    unlock_registry();
    *list = first;
    return end - first;
}
