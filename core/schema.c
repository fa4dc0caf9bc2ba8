/* The parser of PyTorch's schema language:
 *     aten::add_.Tensor(Tensor(a!) self, Tensor other, *, Scalar alpha=1) -> Tensor(a!) */
#include "registry.h"

#include <ctype.h>
#include <errno.h>
#include <locale.h>
#include <string.h>

enum { MAX_NESTING = 4 };

static const struct {
    const char *name;
    kw_tag tag;
} types[] = {
    {"Tensor", KW_TAG_TENSOR},    {"int", KW_TAG_INT},        {"SymInt", KW_TAG_INT},
    {"DeviceIndex", KW_TAG_INT},  {"QScheme", KW_TAG_INT},    {"float", KW_TAG_FLOAT},
    {"SymFloat", KW_TAG_FLOAT},   {"bool", KW_TAG_BOOL},      {"SymBool", KW_TAG_BOOL},
    {"complex", KW_TAG_COMPLEX},  {"Scalar", KW_TAG_NONE},    {"Any", KW_TAG_NONE},
    {"str", KW_TAG_STRING},       {"Dimname", KW_TAG_STRING}, {"ScalarType", KW_TAG_DTYPE},
    {"Layout", KW_TAG_LAYOUT},    {"Device", KW_TAG_DEVICE},  {"MemoryFormat", KW_TAG_MEMORY_FORMAT},
    {"Generator", KW_TAG_OBJECT}, {"Storage", KW_TAG_OBJECT}, {"Stream", KW_TAG_OBJECT},
    {"Graph", KW_TAG_OBJECT},
};

/* Defaults that are written as words, beside the names of dtypes, layouts and memory formats. */
static const struct {
    const char *name;
    kw_value value;
} constants[] = {
    {"None", {KW_TAG_NONE}},        {"True", {KW_TAG_BOOL, .i = 1}},         {"False", {KW_TAG_BOOL}},
    {"Mean", {KW_TAG_INT, .i = 1}}, {"long", {KW_TAG_DTYPE, .i = KW_INT64}}, {"float", {KW_TAG_DTYPE, .i = KW_FLOAT32}},
};

typedef struct parser {
    kw_scope *s; /* Owns everything that the definition will keep. */
    const char *text, *at;
    char *strings; /* Room for the next string that is cut out. */
} parser;

static void expected(parser *p, const char *what) {
    kw_fail(p->s, KW_INVALID, "expected %s at column %td", what, p->at - p->text + 1);
}

static inline void skip_spaces(parser *p) {
    while (*p->at <= ' ' && isspace((unsigned char)*p->at)) p->at++;
}

static inline __attribute__((always_inline)) bool take(parser *p, const char *token) {
    skip_spaces(p);
    if (*p->at != *token) return false;
    size_t n = strlen(token);
    if (!kw_ok(p->s) || strncmp(p->at, token, n) != 0) return false;
    p->at += n;
    return true;
}

static void require(parser *p, const char *token) {
    if (!take(p, token)) expected(p, kw_format(p->s, "\"%s\"", token));
}

static const char *cut(parser *p, const char *from, const char *to) {
    while (to > from && isspace((unsigned char)to[-1])) to--;
    char *copy = memcpy(p->strings, from, to - from);
    p->strings += to - from + 1;
    return copy;
}

static const char *after_identifier(const char *at) {
    if (isdigit((unsigned char)*at)) return at;
    while (isalnum((unsigned char)*at) || *at == '_') at++;
    return at;
}

/* A name, with any dotted parts; "" if there is none. */
static const char *word(parser *p) {
    skip_spaces(p);
    const char *from = p->at;
    p->at = after_identifier(from);
    while (p->at > from && *p->at == '.') p->at = after_identifier(p->at + 1);
    return p->at > from ? cut(p, from, p->at) : "";
}

/* The end of namespace::name[.overload], or `text` if it does not start so. */
static const char *after_op_name(const char *text) {
    const char *colons = after_identifier(text);
    if (colons == text || strncmp(colons, "::", 2) != 0) return text;
    const char *end = after_identifier(colons + 2);
    if (end == colons + 2) return text;
    return *end == '.' && after_identifier(end + 1) > end + 1 ? after_identifier(end + 1) : end;
}

bool is_op_name(const char *name) {
    return *name && !*after_op_name(name);
}

static uint32_t alias_sets(parser *p) {
    uint32_t sets = 0;
    do {
        if (take(p, "*")) continue;
        const char *name = word(p);
        if (islower((unsigned char)*name)) {
            sets |= 1U << (*name - 'a');
        } else {
            expected(p, "an alias set, such as a");
        }
    } while (take(p, "|"));
    return sets;
}

/* (a), (a!) or (a -> *), or a bare ! for an argument that is written and aliases nothing. */
static void annotation(parser *p, kw_param *param) {
    if (take(p, "!")) param->written = true;
    if (!take(p, "(")) return;
    param->alias |= alias_sets(p);
    if (take(p, "!")) param->written = true;
    if (take(p, "->")) alias_sets(p);
    require(p, ")");
}

static void base_type(parser *p, kw_param *param) {
    const char *name = word(p);
    const char *names[KW_COUNT(types)];
    param->is_scalar = strcmp(name, "Scalar") == 0;
    param->tag = KW_TAG_OBJECT; /* A dotted name is a custom class. */
    for (int i = 0; i < KW_COUNT(types); i++) {
        names[i] = types[i].name;
        if (strcmp(names[i], name) != 0) continue;
        param->tag = types[i].tag;
        return;
    }
    if (!*name) expected(p, "a type");
    if (strchr(name, '.')) return;
    kw_fail(p->s, KW_INVALID, "unknown type \"%s\"; the nearest is \"%s\"", name,
            kw_nearest_name(name, (kw_names){names, KW_COUNT(names)}));
}

static void type(parser *p, kw_param *param) {
    skip_spaces(p);
    const char *from = p->at;
    base_type(p, param);
    annotation(p, param);
    param->optional = take(p, "?");
    while (take(p, "[") &&
           KW_CHECK(p->s, param->list_depth < MAX_NESTING, "lists can be nested %d deep", MAX_NESTING)) {
        long length = isdigit((unsigned char)*p->at) ? strtol(p->at, (char **)&p->at, 10) : 0;
        if (length > KW_MAX_DIMS) expected(p, "a shorter list");
        param->fixed_length = (int32_t)length;
        require(p, "]");
        annotation(p, param);
        param->optional_items |= param->optional;
        param->optional = take(p, "?");
        param->list_depth++;
    }
    param->type = cut(p, from, p->at);
}

static kw_value quoted(parser *p) {
    char quote = *p->at++;
    const char *text = p->strings;
    for (; *p->at && *p->at != quote; p->at++) {
        bool escaped = *p->at == '\\' && p->at[1];
        p->at += escaped;
        *p->strings++ = escaped && *p->at == 'n' ? '\n' : escaped && *p->at == 't' ? '\t' : *p->at;
    }
    p->strings++;
    require(p, quote == '"' ? "\"" : "'");
    return kw_string_value(text);
}

static kw_value number(parser *p) {
    char *int_end, *float_end;
    errno = 0;
    int64_t i = strtoll(p->at, &int_end, 10);
    bool too_large = errno == ERANGE;
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    double f = strtod_l(p->at, &float_end, plain);
    freelocale(plain);
    bool is_int = int_end == float_end;
    if (float_end == p->at || (is_int && too_large)) expected(p, "a value");
    p->at = float_end;
    return is_int ? kw_int(i) : kw_float(f);
}

static kw_value named_constant(parser *p, const kw_param *param) {
    const char *name = word(p);
    for (int i = 0; i < KW_COUNT(constants); i++) {
        if (strcmp(constants[i].name, name) == 0) return constants[i].value;
    }
    if (param->tag >= KW_TAG_DTYPE && param->tag <= KW_TAG_MEMORY_FORMAT) return kw_parse_enum(p->s, param->tag, name);
    kw_fail(p->s, KW_INVALID, "unknown default value %s", name);
    return kw_none();
}

static kw_value literal(parser *p, const kw_param *param, int depth) {
    if (depth < MAX_NESTING && take(p, "[")) {
        kw_value items[KW_MAX_DIMS];
        int64_t n = 0;
        if (take(p, "]")) return kw_hold(p->s, kw_list_value((kw_values){NULL, 0}));
        do {
            items[n++] = literal(p, param, depth + 1);
        } while (n < KW_MAX_DIMS && take(p, ","));
        require(p, "]");
        return kw_hold(p->s, kw_list_value((kw_values){items, n}));
    }
    if (*p->at == '"' || *p->at == '\'') return quoted(p);
    return isalpha((unsigned char)*p->at) ? named_constant(p, param) : number(p);
}

static kw_param parameter(parser *p, bool is_argument) {
    kw_param param = {0};
    type(p, &param);
    param.name = word(p);
    if (is_argument && !*param.name) expected(p, "the argument's name");
    param.has_default = is_argument && take(p, "=");
    if (param.has_default) {
        param.default_value = literal(p, &param, 0);
        fit_argument(p->s, &param, &param.default_value);
    }
    return param;
}

/* The parameters up to the closing parenthesis; or just one, if they are results and have none. */
static const kw_param *parameters(parser *p, bool are_arguments, int32_t *count) {
    kw_param found[KW_MAX_ARGS];
    int32_t n = 0;
    bool enclosed = take(p, "(");
    if (are_arguments && !enclosed) expected(p, "\"(\"");
    bool keyword_only = false;
    for (bool more = !enclosed || !take(p, ")"); more && kw_ok(p->s); more = enclosed && !take(p, ")")) {
        if ((n > 0 || keyword_only) && !take(p, ",")) expected(p, "\",\" or \")\"");
        if (are_arguments && !keyword_only && take(p, "*")) {
            keyword_only = true;
        } else if (KW_CHECK(p->s, n < KW_MAX_ARGS, "there can be at most %d arguments or results", KW_MAX_ARGS)) {
            found[n] = parameter(p, are_arguments);
            found[n].keyword_only = keyword_only;
            for (int32_t i = 0; i < n && *found[n].name; i++) {
                if (strcmp(found[i].name, found[n].name) == 0)
                    kw_fail(p->s, KW_INVALID, "%s is named twice", found[n].name);
            }
            n++;
        }
    }
    kw_param *kept = kw_alloc(p->s, n, sizeof *kept);
    *count = kept ? n : 0;
    return kept ? memcpy(kept, found, n * sizeof *kept) : NULL;
}

static void summarize(definition *d) {
    kw_schema *schema = &d->schema;
    uint32_t viewed = 0;
    for (int32_t i = 0; i < schema->n_args; i++) {
        const kw_param *arg = &schema->args[i];
        uint64_t bit = UINT64_C(1) << i;
        bool is_any = arg->tag == KW_TAG_NONE && !arg->is_scalar;
        if (arg->tag == KW_TAG_TENSOR && !arg->optional && !arg->list_depth) d->tensor_args |= bit;
        if (arg->tag == KW_TAG_TENSOR && arg->list_depth == 1 && !arg->optional_items) d->full_lists |= bit;
        if (is_any || arg->tag == KW_TAG_TENSOR || arg->tag == KW_TAG_DEVICE || arg->tag == KW_TAG_LAYOUT) {
            d->key_args |= bit;
        }
        d->written_args |= arg->written ? bit : 0;
        viewed |= arg->written ? 0 : arg->alias;
    }
    for (int32_t i = 0; i < schema->n_results; i++) schema->is_view |= (schema->results[i].alias & viewed) != 0;
    schema->writes = d->written_args != 0;
    d->n_args = schema->n_args;
    d->n_results = schema->n_results;
    d->call_counts[0] = (uint8_t)schema->n_args;
    d->call_counts[1] = (uint8_t)schema->n_results;
    d->has_one_key_arg = d->key_args == 1 && d->tensor_args == 1;
    d->later_args = d->key_args & ~(d->tensor_args & 3);
    d->is_copy = has_word(schema->tags, "copy");
    d->mixes_devices = d->is_copy || has_word(schema->tags, "mixed_devices");
}

static void parse(parser *p, definition *d) {
    skip_spaces(p);
    const char *name_end = after_op_name(p->at);
    if (name_end == p->at) expected(p, "namespace::name");
    d->name = cut(p, p->at, name_end);
    p->at = name_end;
    d->schema.args = parameters(p, true, &d->schema.n_args);
    require(p, "->");
    d->schema.results = parameters(p, false, &d->schema.n_results);
    skip_spaces(p);
    if (*p->at) expected(p, "the end");
}

/* Moves all that the scope owns into one list. */
static kw_value take_temporaries(kw_scope *s) {
    size_t n = (s->thread->top - s->mark) / ENTRY_BYTES;
    kw_value *taken = kw_ok(s) ? malloc(n * sizeof *taken) : NULL;
    if (!taken) {
        fail_out_of_memory(s);
        return kw_none();
    }
    memcpy(taken, entry_at(s->thread, s->mark), n * sizeof *taken);
    s->thread->top = s->mark;
    for (kw_value *entry = taken; entry < taken + n; entry++) {
        if (entry->tag != TAG_HOME_TENSOR) continue;
        *entry = kw_tensor_value(kw_retain(entry->tensor)); /* Only the stack can hold the cheap kind of reference. */
        release_at_home(s->thread, (tensor *)entry->tensor);
    }
    return (kw_value){KW_TAG_LIST, (uint32_t)n, .list = taken};
}

const definition *parse_definition(kw_scope *s, const char *text, const char *tags) {
    kw_scope inner = kw_scope_within(s);
    /* A character is cut out at most twice, as a word and as part of a type, and each may end a string. */
    size_t length = strlen(text);
    definition *d = kw_alloc(&inner, 1, sizeof *d + 5 * length + strlen(tags) + 16);
    if (d) {
        parser p = {&inner, text, text, (char *)(d + 1)};
        d->schema.text = cut(&p, text, text + length);
        d->schema.tags = cut(&p, tags, strchr(tags, '\0'));
        parse(&p, d);
        summarize(d);
        d->memory = take_temporaries(&inner);
        kw_error_context(&inner, "in the schema \"%s\"", text);
    }
    kw_scope_close(&inner);
    return kw_ok(s) ? d : NULL;
}
