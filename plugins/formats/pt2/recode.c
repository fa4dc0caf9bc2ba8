/* Copies an archive a member at a time. A weight becomes two buffers, and a node before its first use gives it its old
 * name back, so the rest of the program stays as it is. A buffer of zeros becomes an empty member. */
#include "io/replace.h"
#include "save.h"
#include "shared/lowbit.h"
#include "zip_stream.h"

#include <keyway/ops.h>
#include <keyway/shapes.h>

enum { N_FOLDERS = 2, N_PARTS = 2 };
static const char *const folders[N_FOLDERS] = {"weights", "constants"}, *const parts[N_PARTS] = {"codes", "scales"};

typedef struct copier {
    archive *from;
    const recoding *job;
    const char *name; /* Of the program. */
    zip_writer *zip;
    kw_storage *nowhere; /* For tensors that only describe. */
    json_t *program, *graph, *configs[N_FOLDERS];
    json_t *recoded;   /* By the path of a weight's old member: the inputs of the node that widens it. */
    json_t *written;   /* The paths that are not to be copied. */
    kw_tensor *scales; /* Retained, from the turn of the codes to their own. */
} copier;

typedef struct member {
    copier *c;
    const char *path; /* In the old archive. */
    json_t *entry;
} member;

/* Weights whose codes share a new member, as do their scales. */
typedef struct run {
    copier *c;
    int64_t first, n;
    member *sources;
    const char *paths[N_PARTS];
    int64_t numels[N_PARTS];
} run;

static member find_entry(kw_scope *s, copier *c, const char *name) {
    int folder = !json_object_get(c->configs[0], name);
    json_t *entry = object_field(s, c->configs[folder], name);
    return (member){c, kw_format(s, "data/%s/%s", folders[folder], string_field(s, entry, "path_name")), entry};
}

static const void *copy_member(kw_scope *s, void *data) {
    const member *m = data;
    const kw_storage *read = archive_read(s, m->c->from, m->path);
    return read ? read->memory : NULL;
}

static const void *make_codes(kw_scope *s, void *data) {
    const run *r = data;
    kw_tensor **made = kw_alloc(s, N_PARTS * r->n, sizeof *made);
    for (int64_t i = 0; i < r->n && kw_ok(s); i++) {
        kw_scope turn = kw_scope_within(s);
        kw_tensor *weight = weight_on(&turn, archive_read(&turn, r->c->from, r->sources[i].path), r->sources[i].entry);
        kw_tuple both = kw_ok(&turn) ? r->c->job->encode(&turn, r->first + i, weight, r->c->job->data) : (kw_tuple){0};
        for (int k = 0; k < N_PARTS; k++) made[k * r->n + i] = kw_retain(both.at[k]);
        kw_scope_close(&turn);
        for (int k = 0; k < N_PARTS; k++) kw_adopt(s, made[k * r->n + i]);
    }
    if (!kw_ok(s)) return NULL;
    r->c->scales = made[r->n] ? kw_retain(kw_cat(s, (kw_tensors){made + r->n, r->n})) : NULL;
    return kw_data(r->n > 1 ? kw_cat(s, (kw_tensors){made, r->n}) : made[0]);
}

static const void *take_scales(kw_scope *s, void *data) {
    copier *c = ((const run *)data)->c;
    kw_tensor *scales = kw_adopt(s, c->scales);
    c->scales = NULL;
    return kw_data(scales);
}

static json_t *named_input(kw_scope *s, const char *name, json_t *argument) {
    return pack(s, "{ss sO}", "name", name, "arg", argument);
}

static json_t *ints_argument(kw_scope *s, kw_ints ints) {
    json_t *items = pack(s, "[]");
    for (int64_t i = 0; i < ints.n; i++) append(s, items, pack(s, "I", (json_int_t)ints.at[i]));
    return pack(s, "{sO}", "as_ints", items);
}

/* Adds a buffer to the front of the program's inputs, and returns the argument that names it. */
static json_t *add_part(kw_scope *s, run *r, int part, kw_dtype dtype, kw_ints sizes) {
    copier *c = r->c;
    const char *value = kw_format(s, "lowbit_%s_%" PRId64, parts[part], r->first + r->n);
    while (kw_ok(s) && json_object_get(json_object_get(c->graph, "tensor_values"), value))
        value = kw_format(s, "%s_", value);
    const char *name = kw_format(s, "%s_%s", c->job->weights[r->first + r->n].name, parts[part]);
    const kw_tensor *like = kw_tensor_on(s, c->nowhere, dtype, sizes, NULL, r->numels[part]);
    r->paths[part] = r->paths[part] ?: kw_format(s, "%s_%s", c->name, value);
    r->numels[part] += like->numel;
    json_t *meta = tensor_meta(s, like, false), *argument = tensor_argument(s, value);
    set_member(s, c->configs[0], name,
               json_incref(pack(s, "{ss sb sb sO}", "path_name", r->paths[part], "is_param", false, "use_pickle", false,
                                "tensor_meta", meta)));
    json_t *spec = pack(s, "{s{s{ss} ss sb}}", "buffer", "arg", "name", value, "buffer_name", name, "persistent", true);
    json_t *specs =
        array_field(s, object_field(s, object_field(s, c->program, "graph_module"), "signature"), "input_specs");
    if (kw_ok(s) && (json_array_insert(specs, 0, spec) != 0 ||
                     json_array_insert(json_object_get(c->graph, "inputs"), 0, argument) != 0))
        kw_fail(s, KW_OUT_OF_MEMORY, "out of memory for the inputs");
    return argument;
}

static void add_to_run(kw_scope *s, run *r) {
    copier *c = r->c;
    const recoded_weight *w = &c->job->weights[r->first + r->n];
    member m = r->sources[r->n] = find_entry(s, c, w->name);
    adopt_json(s, json_incref(m.entry)); /* It leaves the configuration before its turn. */
    const kw_tensor *old = weight_on(s, c->nowhere, m.entry);
    lowbit_sizes sizes = lowbit_sizes_of(w->format, old->numel / w->depth, w->depth);
    json_t *codes = add_part(s, r, 0, w->format, (kw_ints){sizes.at, KW_COUNT(sizes.at)});
    json_t *scales = w->format == KW_BFLOAT16
                         ? pack(s, "{sb}", "as_none", true)
                         : add_part(s, r, 1, KW_BFLOAT16, (kw_ints){sizes.scales, KW_COUNT(sizes.scales)});
    json_t *inputs = pack(
        s, "[OOOOOOO]", named_input(s, "codes", codes), named_input(s, "scales", scales),
        named_input(s, "sizes", ints_argument(s, kw_sizes(old))), named_input(s, "order", ints_argument(s, w->order)),
        named_input(s, "depth", pack(s, "{sI}", "as_int", (json_int_t)w->depth)),
        named_input(s, "dtype", pack(s, "{sI}", "as_scalar_type", (json_int_t)pt2_code(s, kw_dtype_value(old->dtype)))),
        named_input(s, "rounds_inputs", pack(s, "{sb}", "as_bool", w->rounds_inputs)));
    set_member(s, c->recoded, m.path, json_incref(inputs));
    set_member(s, c->written, m.path, json_null());
    r->n++;
}

static void add_recoded(kw_scope *s, copier *c) {
    const recoded_weight *weights = c->job->weights;
    member *sources = kw_alloc(s, c->job->n_weights, sizeof *sources);
    run *r = kw_alloc(s, c->job->n_weights, sizeof *r);
    for (int64_t first = 0; first < c->job->n_weights && kw_ok(s); first += r++->n) {
        *r = (run){c, first, 0, sources + first};
        do add_to_run(s, r);
        while (first + r->n < c->job->n_weights && weights[first + r->n].joins_last);
        for (int k = 0; k < N_PARTS && r->paths[k]; k++)
            add_to_zip_later(s, c->zip, kw_format(s, "model/data/weights/%s", r->paths[k]),
                             r->numels[k] * kw_dtype_size(k ? KW_BFLOAT16 : weights[first].format),
                             k ? take_scales : make_codes, r);
    }
}

static bool holds_only_zeros(kw_scope *s, const member *m) {
    kw_scope turn = kw_scope_within(s);
    const kw_storage *read = archive_read(&turn, m->c->from, m->path);
    const char *bytes = read && read->bytes > 0 ? read->memory : NULL;
    bool holds = bytes && bytes[0] == 0 && memcmp(bytes, bytes + 1, read->bytes - 1) == 0;
    kw_scope_close(&turn);
    return holds;
}

/* Tensors that share an empty member would no longer share their memory. */
static void empty_if_zeros(kw_scope *s, const member *m) {
    int64_t n_sharing = 0;
    for (int i = 0; i < N_FOLDERS; i++) {
        for (void *at = json_object_iter(m->c->configs[i]); at; at = json_object_iter_next(m->c->configs[i], at))
            n_sharing += json_equal(json_object_get(json_object_iter_value(at), "path_name"),
                                    json_object_get(m->entry, "path_name"));
    }
    if (n_sharing > 1 || json_object_get(m->c->written, m->path) || !holds_only_zeros(s, m)) return;
    add_to_zip(s, m->c->zip, kw_format(s, "model/%s", m->path), "", 0);
    set_member(s, m->c->written, m->path, json_null());
}

/* Returns the nodes that stand for the inputs that it has taken out, by their names. */
static json_t *replace_inputs(kw_scope *s, copier *c) {
    json_t *specs =
        array_field(s, object_field(s, object_field(s, c->program, "graph_module"), "signature"), "input_specs");
    json_t *nodes = pack(s, "{}");
    for (size_t i = json_array_size(specs); i-- > 0 && kw_ok(s);) {
        variant spec = expect_variant(s, json_array_get(specs, i), "input_specs");
        const char *name = json_string_value(json_object_get(spec.value, kw_format(s, "%s_name", spec.kind)));
        const char *value = name_in(json_object_get(spec.value, "arg"));
        if (!name || !value) continue;
        member m = find_entry(s, c, name);
        json_t *inputs = json_object_get(c->recoded, m.path);
        if (!inputs && strcmp(spec.kind, "buffer") == 0 && archive_has(s, c->from, m.path)) empty_if_zeros(s, &m);
        if (!inputs) continue;
        set_member(s, nodes, value,
                   json_incref(pack(s, "{ss sO s[O]}", "target", "torch.ops.lowbit.weight.default", "inputs", inputs,
                                    "outputs", tensor_argument(s, value))));
        for (int k = 0; k < N_FOLDERS; k++) json_object_del(c->configs[k], name);
        json_array_remove(json_object_get(c->graph, "inputs"), i);
        json_array_remove(specs, i);
    }
    return nodes;
}

/* Moves to `nodes` those of `waiting` whose names are anywhere in `json`. */
static void add_wanted(kw_scope *s, json_t *json, json_t *waiting, json_t *nodes) {
    json_t *wanted = json_is_string(json) ? json_object_get(waiting, json_string_value(json)) : NULL;
    if (wanted) append(s, nodes, wanted);
    if (wanted) json_object_del(waiting, json_string_value(json));
    for (size_t i = 0; i < json_array_size(json); i++) add_wanted(s, json_array_get(json, i), waiting, nodes);
    for (void *at = json_object_iter(json); at; at = json_object_iter_next(json, at))
        add_wanted(s, json_object_iter_value(at), waiting, nodes);
}

/* Only Keyway can read the new file. What it never looks at would be most of the time that loading takes. */
static void drop_notes(json_t *node) {
    static const char *const unread[] = {"metadata", "name", "is_hop_single_tensor_return"};
    for (int i = 0; i < KW_COUNT(unread); i++) json_object_del(node, unread[i]);
    json_t *inputs = json_object_get(node, "inputs");
    for (size_t i = 0; i < json_array_size(inputs); i++) json_object_del(json_array_get(inputs, i), "kind");
}

/* The guards need each list of sizes once. The caller's inputs, and the outputs, keep their descriptions. */
static void drop_descriptions(kw_scope *s, const copier *c) {
    json_t *all = object_field(s, c->graph, "tensor_values"), *kept = pack(s, "{}"), *seen = pack(s, "{}"), *meta;
    json_t *specs = object_field(s, object_field(s, c->program, "graph_module"), "signature");
    json_t *ends[] = {user_inputs(s, array_field(s, specs, "input_specs")), array_field(s, c->graph, "outputs")};
    for (int k = 0; k < KW_COUNT(ends); k++) {
        for (size_t i = 0; i < json_array_size(ends[k]); i++) {
            const char *name = name_in(json_array_get(ends[k], i));
            if (name && (meta = json_object_get(all, name))) set_member(s, kept, name, json_incref(meta));
        }
    }
    const char *name;
    json_object_foreach(all, name, meta) {
        const char *key =
            json_text(s, pack(s, "[O?O?]", json_object_get(meta, "sizes"), json_object_get(meta, "device")));
        if (!json_object_get(seen, key)) set_member(s, kept, name, json_incref(meta));
        set_member(s, seen, key, json_null());
    }
    set_member(s, c->graph, "tensor_values", json_incref(kept));
}

static void rewrite_nodes(kw_scope *s, const copier *c, json_t *waiting) {
    json_t *old = array_field(s, c->graph, "nodes"), *nodes = pack(s, "[]");
    for (size_t i = 0; i < json_array_size(old) && kw_ok(s); i++) {
        add_wanted(s, json_object_get(json_array_get(old, i), "inputs"), waiting, nodes);
        drop_notes(json_array_get(old, i));
        append(s, nodes, json_array_get(old, i));
    }
    add_wanted(s, json_object_get(c->graph, "outputs"), waiting, nodes);
    set_member(s, c->graph, "nodes", json_incref(nodes));
}

static void add_json(kw_scope *s, copier *c, const char *path, const json_t *json) {
    const char *text = json_text(s, json);
    add_to_zip(s, c->zip, kw_format(s, "model/%s", path), text, strlen(text));
    set_member(s, c->written, path, json_null());
}

static void put_archive(kw_scope *s, FILE *stream, const void *data) {
    copier c = *(const copier *)data;
    const char *name = c.name, *program_path = kw_format(s, "models/%s.json", name), *config_paths[N_FOLDERS];
    json_t *configs[N_FOLDERS];
    for (int i = 0; i < N_FOLDERS; i++) {
        config_paths[i] = kw_format(s, "data/%s/%s_%s_config.json", folders[i], name, folders[i]);
        c.configs[i] = object_field(s, configs[i] = archive_json(s, c.from, config_paths[i]), "config");
    }
    c.program = archive_json(s, c.from, program_path);
    c.graph = object_field(s, object_field(s, c.program, "graph_module"), "graph");
    c.nowhere = kw_storage_new(s, (kw_device){kw_find_key(s, "Meta")}, INT64_MAX);
    c.recoded = pack(s, "{}");
    c.written = pack(s, "{}");
    if (!(c.zip = begin_zip(s, stream))) return;
    add_recoded(s, &c);
    rewrite_nodes(s, &c, replace_inputs(s, &c));
    drop_descriptions(s, &c);
    for (int i = 0; i < N_FOLDERS; i++) add_json(s, &c, config_paths[i], configs[i]);
    add_json(s, &c, program_path, c.program);
    kw_names paths = archive_members(s, c.from);
    member *others = kw_alloc(s, paths.n, sizeof *others);
    for (int64_t i = 0; i < paths.n && kw_ok(s); i++) {
        others[i] = (member){&c, paths.at[i]};
        if (!json_object_get(c.written, paths.at[i]))
            add_to_zip_later(s, c.zip, kw_format(s, "model/%s", paths.at[i]), archive_size(s, c.from, paths.at[i]),
                             copy_member, &others[i]);
    }
    end_zip(s, c.zip);
    kw_release(c.scales);
}

void pt2_recode(kw_scope *s, const char *source, const char *destination, const recoding *job) {
    kw_scope work = kw_scope_within(s);
    copier c = {package_of(&work, file_open(&work, source, false)), job};
    if (c.from) c.name = choose_program(&work, c.from, job->program);
    if (kw_ok(&work)) file_replace_by(&work, destination, put_archive, &c);
    kw_error_context(&work, "%s to %s", source, destination);
    kw_scope_close(&work);
}
