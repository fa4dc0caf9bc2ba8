#include "operators.h"

#include "names.h"

#include <ctype.h>
#include <string.h>

/* A name as the caller wrote it, or NULL for "*". */
static const char *parse_name(kw_scope *s, kw_value given) {
    const char *name = given.string;
    if (!name || !strcmp(name, "*")) return NULL;
    bool valid = *name && !isdigit((unsigned char)*name);
    for (const unsigned char *at = (const unsigned char *)name; *at; at++) {
        valid &= isalnum(*at) || *at == '_' || *at >= 0x80;
    }
    if (!valid)
        kw_fail(s, KW_INVALID, "\"%s\" is not a name: use letters, underscores, and digits after the first", name);
    return name;
}

/* A list of names, and the place in it of "...", which stands for the dimensions that it does not mention. */
typedef struct pattern {
    dim_names names;
    int64_t ellipsis; /* -1 if there is none. */
} pattern;

static pattern parse_pattern(kw_scope *s, kw_values given) {
    pattern p = {.ellipsis = -1};
    for (int64_t i = 0; i < given.n; i++) {
        if (given.at[i].string && !strcmp(given.at[i].string, "...")) {
            if (KW_CHECK(s, p.ellipsis < 0, "the names have more than one \"...\"")) p.ellipsis = p.names.n;
        } else if (KW_CHECK(s, p.names.n < KW_MAX_DIMS, "%" PRId64 " names are more than %d", given.n, KW_MAX_DIMS)) {
            p.names.at[p.names.n++] = parse_name(s, given.at[i]);
        }
    }
    return p;
}

/* One name for each dimension of `old`, whose own names stay under the ellipsis. */
static dim_names parse_names(kw_scope *s, kw_values given, const dim_names *old) {
    pattern p = parse_pattern(s, given);
    int64_t skipped = old->n - p.names.n;
    dim_names names = *old;
    if (!KW_CHECK(s, skipped == 0 || (skipped > 0 && p.ellipsis >= 0),
                  "got the %" PRId64 " names %s for %" PRId64 " dimensions", p.names.n, names_text(s, &p.names),
                  old->n)) {
        return names;
    }
    for (int64_t i = 0; i < p.names.n; i++) names.at[i < p.ellipsis ? i : i + skipped] = p.names.at[i];
    return names;
}

/* A view of the first argument that has no names, on which any operator may be called. */
static kw_tensor *bare_view(kw_call *c) {
    kw_exclude(kw_call_scope(c), named_key, true);
    return kw_alias(kw_call_scope(c), kw_arg_tensor(c, 0));
}

static void return_named(kw_call *c, kw_tensor *view, const dim_names *names) {
    if (check_unique(kw_call_scope(c), names)) set_names(kw_call_scope(c), view, names);
    kw_return(c, view);
}

static void rename_dims(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    dim_names old = names_of(s, kw_arg_tensor(c, 0));
    dim_names names = kw_arg_given(c, 1) ? parse_names(s, kw_arg_list(c, 1), &old) : (dim_names){old.n};
    return_named(c, bare_view(c), &names);
}

static void refine_names(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    dim_names old = names_of(s, kw_arg_tensor(c, 0));
    dim_names names = parse_names(s, kw_arg_list(c, 1), &old);
    for (int64_t d = 0; d < old.n; d++) {
        if (!old.at[d] || (names.at[d] && !strcmp(old.at[d], names.at[d]))) continue;
        kw_fail(s, KW_INVALID, "cannot refine %s to %s, as dimension %" PRId64 " is already %s; use rename",
                names_text(s, &old), names_text(s, &names), d, old.at[d]);
    }
    return_named(c, bare_view(c), &names);
}

/* The result of align_to, one dimension at a time. */
typedef struct alignment {
    dim_names names;
    int64_t sources[KW_MAX_DIMS]; /* The input's dimension, or -1 for a new one. */
} alignment;

static void append(kw_scope *s, alignment *a, const char *name, int64_t source) {
    if (!KW_CHECK(s, a->names.n < KW_MAX_DIMS, "the result would have more than %d dimensions", KW_MAX_DIMS)) return;
    a->sources[a->names.n] = source;
    a->names.at[a->names.n++] = name;
}

static alignment plan_alignment(kw_scope *s, const dim_names *old, const pattern *p) {
    alignment a = {0};
    for (int64_t d = 0; d < old->n && p->ellipsis < 0; d++) {
        if (find_name(&p->names, old->at[d]) >= 0) continue;
        kw_fail(s, KW_INVALID, "dimension %" PRId64 " of %s has no place in %s; name and list it, or add \"...\"", d,
                names_text(s, old), names_text(s, &p->names));
    }
    for (int64_t i = 0; i <= p->names.n; i++) {
        for (int64_t d = 0; i == p->ellipsis && d < old->n; d++) {
            if (find_name(&p->names, old->at[d]) < 0) append(s, &a, old->at[d], d);
        }
        if (i < p->names.n) append(s, &a, p->names.at[i], find_name(old, p->names.at[i]));
    }
    check_unique(s, &a.names);
    return a;
}

static void align_to(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    dim_names old = names_of(s, kw_arg_tensor(c, 0));
    pattern p = parse_pattern(s, kw_arg_list(c, 1));
    alignment a = plan_alignment(s, &old, &p);
    kw_tensor *view = bare_view(c);
    for (int64_t d = 0; d < a.names.n; d++) {
        if (a.sources[d] >= 0) continue;
        a.sources[d] = view->dim;
        view = kw_unsqueeze(s, view, -1);
    }
    return_named(c, kw_permute(s, view, (kw_ints){a.sources, a.names.n}), &a.names);
}

static void read_names(kw_call *c) {
    dim_names names = names_of(kw_call_scope(c), kw_arg_tensor(c, 0));
    kw_value items[KW_MAX_DIMS];
    for (int64_t d = 0; d < names.n; d++) items[d] = kw_string_value(names.at[d] ? names.at[d] : "*");
    kw_return_value(c, kw_list_value((kw_values){items, names.n}));
}

static int64_t position_of(kw_scope *s, const dim_names *names, kw_value name) {
    int64_t at = find_name(names, name.string);
    if (at < 0) kw_fail(s, KW_INVALID, "no dimension of %s is called %s", names_text(s, names), kw_value_text(s, name));
    return at;
}

static kw_value positions_of(kw_scope *s, const dim_names *names, kw_value given) {
    if (given.tag == KW_TAG_STRING) return kw_int(position_of(s, names, given));
    if (given.tag != KW_TAG_LIST) return given;
    int64_t *dims = kw_alloc(s, given.n, sizeof *dims);
    for (int64_t i = 0; dims && i < given.n; i++) dims[i] = position_of(s, names, given.list[i]);
    return kw_ints_value((kw_ints){dims, given.n});
}

/* c->data names the overload to call. Its only difference is ints in place of the strings. */
static void by_position(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    dim_names names = names_of(s, kw_arg_tensor(c, 0));
    kw_value args[KW_MAX_ARGS];
    for (int i = 0; i < c->n_args; i++) args[i] = positions_of(s, &names, c->args[i]);
    kw_values results = kw_invoke(s, kw_find_op(s, c->data), (kw_values){args, c->n_args}, NULL);
    for (int64_t i = 0; i < results.n; i++) kw_return_value(c, results.at[i]);
}

static const struct {
    const char *op;
    kw_kernel kernel;
    const char *positional;
} operators[] = {
    {"aten::align_to", align_to},
    {"aten::refine_names", refine_names},
    {"aten::rename", rename_dims},
    {"named::names", read_names},
    {"aten::all.dimname", by_position, "aten::all.dim"},
    {"aten::any.dimname", by_position, "aten::any.dim"},
    {"aten::logsumexp.names", by_position, "aten::logsumexp"},
    {"aten::max.names_dim", by_position, "aten::max.dim"},
    {"aten::mean.names_dim", by_position, "aten::mean.dim"},
    {"aten::min.names_dim", by_position, "aten::min.dim"},
    {"aten::prod.dim_Dimname", by_position, "aten::prod.dim_int"},
    {"aten::std.correction_names", by_position, "aten::std.correction"},
    {"aten::sum.dim_DimnameList", by_position, "aten::sum.dim_IntList"},
    {"aten::transpose.Dimname", by_position, "aten::transpose.int"},
    {"aten::var.correction_names", by_position, "aten::var.correction"},
    {"aten::var_mean.correction_names", by_position, "aten::var_mean.correction"},
};

static const struct {
    const char *schema, *tags;
} definitions[] = {
#include "named.inc"
};

void define_named_operators(kw_scope *s) {
    for (int64_t i = 0; i < KW_COUNT(definitions); i++) kw_define(s, definitions[i].schema, definitions[i].tags);
    kw_key implicit = kw_find_key(s, "CompositeImplicitAutograd");
    for (int64_t i = 0; i < KW_COUNT(operators); i++) {
        const kw_rules rules = {sizeof rules, .decomposition = operators[i].kernel, .data = operators[i].positional};
        kw_register_rules(s, operators[i].op, &rules);
        kw_register(
            s, &(kw_kernel_spec){sizeof(kw_kernel_spec), operators[i].op, implicit, rules.decomposition, rules.data});
    }
}

bool is_named_operator(const kw_op *op) {
    for (int64_t i = 0; i < KW_COUNT(operators); i++) {
        if (!strcmp(kw_op_name(op), operators[i].op)) return true;
    }
    return false;
}
