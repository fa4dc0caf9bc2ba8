/* The arguments of `forward`, as the tree of Python containers that the export flattened. Its leaves, in order, are the
 * inputs and the values that the export fixed. A guard names an input by its path in that tree. */
#include "pt2/pt2.h"
#include "signature.h"

#include <ctype.h>
#include <stdlib.h>

typedef struct tree {
    struct tree *children;
    int64_t n_children;
    json_t *keys;  /* A string or an integer for each child; or NULL. */
    int64_t input; /* Of a leaf; or -1. */
} tree;

struct sources {
    tree positional, keywords;
    json_t *names;   /* Of the positional arguments, and then of the keywords. */
    int64_t *leaves; /* The input that each is, or -1. */
    int64_t n_leaves;
};

typedef struct tree_reader {
    json_t *field_names; /* By the type of a named tuple. */
    const sources *all;
    int64_t next_leaf;
} tree_reader;

/* A context is any text. That of the containers with keys is JSON. */
static json_t *keys_in(kw_scope *s, const tree_reader *reader, json_t *context, size_t n_children) {
    json_t *fields =
        json_object_get(json_object_get(reader->field_names, json_string_value(context) ?: ""), "field_names");
    if (fields) return fields;
    if (json_is_string(context)) {
        context = parse_json(s, json_string_value(context), json_string_length(context));
        if (kw_error_kind(s) == KW_INVALID) kw_error_clear(s);
    }
    json_t *keys = json_is_array(json_array_get(context, 0)) ? json_array_get(context, 0) : json_object_get(context, "dict_context") ?: context;
    return json_array_size(keys) == n_children ? keys : NULL;
}

static tree read_tree(kw_scope *s, tree_reader *reader, json_t *spec) {
    if (!json_is_string(json_object_get(spec, "type"))) {
        int64_t leaf = reader->next_leaf++;
        return (tree){.input = leaf < reader->all->n_leaves ? reader->all->leaves[leaf] : -1};
    }
    json_t *children = json_object_get(spec, "children_spec");
    size_t n = json_array_size(children);
    tree t = {kw_alloc(s, n, sizeof(tree)), .input = -1};
    t.keys = kw_ok(s) ? keys_in(s, reader, json_object_get(spec, "context"), n) : NULL;
    for (; (size_t)t.n_children < n && kw_ok(s); t.n_children++) {
        t.children[t.n_children] = read_tree(s, reader, json_array_get(children, t.n_children));
    }
    return t;
}

static void find_leaves(kw_scope *s, const signature_reader *reader, sources *all) {
    json_t *specs = json_object_get(json_object_get(reader->module, "signature"), "input_specs");
    all->leaves = kw_alloc(s, json_array_size(specs), sizeof *all->leaves);
    int64_t n_inputs = 0;
    for (size_t i = 0; i < json_array_size(specs) && kw_ok(s); i++) {
        json_t *spec = json_array_get(specs, i), *given = json_object_get(spec, "user_input");
        if (!given && !json_object_get(spec, "constant_input")) continue;
        all->leaves[all->n_leaves++] = name_in(json_object_get(given, "arg")) ? n_inputs++ : -1;
    }
}

static void note_keyword(const tree *t, input_rule *rules, int64_t keyword) {
    if (t->input >= 0) rules[t->input].keyword = keyword;
    for (int64_t i = 0; i < t->n_children; i++) note_keyword(&t->children[i], rules, keyword);
}

static void name_leaves(kw_scope *s, signature *g, const tree *t, const char *path, const char **keys) {
    if (!t->children) keys[g->head.output_keys.n++] = arena_text(s, &g->memory, path);
    for (int64_t i = 0; i < t->n_children && kw_ok(s); i++) {
        json_t *key = json_array_get(t->keys, i);
        const char *step = json_string_value(key)
                               ?: kw_format(s, "%" PRId64, json_is_integer(key) ? (int64_t)json_integer_value(key) : i);
        name_leaves(s, g, &t->children[i], kw_format(s, "%s%s%s", path, *path ? "." : "", step), keys);
    }
}

/* The keys only help a caller, so a file whose tree cannot be read has none. */
static void read_output_keys(kw_scope *s, signature *g, json_t *text, json_t *field_names) {
    kw_scope work = kw_scope_within(s);
    tree_reader trees = {field_names, &(sources){.n_leaves = 0}};
    tree all = read_tree(&work, &trees,
                         json_array_get(parse_json(&work, json_string_value(text), json_string_length(text)), 1));
    const char **keys = arena_alloc(&work, &g->memory, trees.next_leaf, sizeof *keys);
    g->head.output_keys = (kw_names){keys, 0};
    if (keys) name_leaves(&work, g, &all, "", keys);
    if (kw_error_kind(&work) == KW_INVALID) kw_error_clear(&work);
    kw_scope_close(&work);
}

const sources *read_sources(kw_scope *s, signature_reader *reader) {
    sources *all = kw_alloc(s, 1, sizeof *all);
    if (!all) return NULL;
    find_leaves(s, reader, all);
    json_t *call =
        json_object_get(json_array_get(json_object_get(reader->module, "module_call_graph"), 0), "signature");
    json_t *text = json_object_get(call, "in_spec");
    if (!json_is_string(text)) return kw_ok(s) ? all : NULL;
    tree_reader trees = {json_object_get(reader->module, "treespec_namedtuple_fields"), all};
    read_output_keys(s, reader->signature, json_object_get(call, "out_spec"), trees.field_names);
    tree both =
        read_tree(s, &trees, json_array_get(parse_json(s, json_string_value(text), json_string_length(text)), 1));
    kw_error_context(s, "in_spec");
    if (!kw_ok(s)) return NULL;
    if (both.n_children != 2 || trees.next_leaf != all->n_leaves) return all;
    all->positional = both.children[0];
    all->keywords = both.children[1];
    all->names = json_object_get(call, "forward_arg_names");
    for (int64_t i = 0; i < all->keywords.n_children; i++)
        note_keyword(&all->keywords.children[i], reader->signature->rules, i + 1);
    return all;
}

/* One step of a path. With neither a name nor an index, the path has ended. */
typedef struct key {
    const char *name;
    int64_t index;
    bool is_index;
} key;

static key read_key(kw_scope *s, const char **text) {
    const char *at = *text + 1, *end = at;
    if (**text == '.') {
        while (isalnum((unsigned char)*end) || *end == '_' || *end & 0x80) end++;
        *text = end;
        return (key){kw_format(s, "%.*s", (int)(end - at), at)};
    }
    if (**text != '[') return (key){0};
    if (*at != '\'' && *at != '"') {
        key index = {NULL, strtoll(at, (char **)&end, 10), true};
        if (end == at || *end != ']') return (key){0};
        *text = end + 1;
        return index;
    }
    char *name = kw_alloc(s, strlen(at), 1), *to = name;
    for (end = at + 1; name && *end && *end != *at; end++) {
        end += *end == '\\' && end[1];
        *to++ = *end;
    }
    if (!name || !*end || end[1] != ']') return (key){0};
    *text = end + 2;
    return (key){name};
}

static bool is_key(json_t *own, key k) {
    if (k.is_index) return json_is_integer(own) && json_integer_value(own) == k.index;
    return k.name && json_is_string(own) && strcmp(json_string_value(own), k.name) == 0;
}

/* A named tuple has keys, and takes an index too. */
static const tree *child_at(const tree *t, key k) {
    bool has_integer_keys = false;
    for (int64_t i = 0; i < t->n_children; i++) {
        if (is_key(json_array_get(t->keys, i), k)) return &t->children[i];
        has_integer_keys |= json_is_integer(json_array_get(t->keys, i));
    }
    return k.is_index && !has_integer_keys && k.index >= 0 && k.index < t->n_children ? &t->children[k.index] : NULL;
}

static const tree *argument_called(const sources *all, const char *name) {
    for (int64_t i = 0; i < all->positional.n_children; i++) {
        if (is_key(json_array_get(all->names, i), (key){name})) return &all->positional.children[i];
    }
    return child_at(&all->keywords, (key){name});
}

/* The export knows the items of *rest as rest_0 and so on, and those of **more by their keywords alone. */
static const tree *gathered_argument(kw_scope *s, const sources *all, const char *name, key item) {
    if (item.is_index) return argument_called(all, kw_format(s, "%s_%" PRId64, name, item.index));
    return child_at(&all->keywords, item);
}

int64_t read_source(kw_scope *s, const sources *all, const char **text) {
    const char *name = read_key(s, text).name;
    if (!name) return -1;
    const tree *t = argument_called(all, name);
    if (!t) {
        key item = read_key(s, text);
        /* A strict export counts the leaves. */
        if (strcmp(name, "flat_args") == 0 && item.is_index)
            return item.index >= 0 && item.index < all->n_leaves ? all->leaves[item.index] : -1;
        t = gathered_argument(s, all, name, item);
    }
    while (t && t->children) t = child_at(t, read_key(s, text));
    return t ? t->input : -1;
}
