/* Registrations: who made them, and what changes when they come and go. Removed ones stay in their lists,
 * since a running call may still use them. */
#include "registry.h"

#include <keyway/private/sized.h>
#include <pthread.h>
#include <string.h>

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static owner host = {{"host"}, .active = true};
static kw_registration *newest_of_kind[OBSERVER + 1];

void lock_registry(void) {
    pthread_mutex_lock(&lock);
}

void unlock_registry(void) {
    pthread_mutex_unlock(&lock);
}

/* A recursive mutex belongs to a thread id, which changes in the child, so it cannot be unlocked there. */
static void enter_child(void) {
    lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    lose_started_backends();
}

void guard_registry_across_fork(void) {
    pthread_atfork(lock_registry, unlock_registry, enter_child);
}

const kw_registration *newest_registration(registration_kind kind) {
    return LOAD(newest_of_kind[kind]);
}

static void take_effect(const kw_registration *r) {
    if (r->op) {
        refresh_op(r->op);
    } else if (r->owner->active) {
        refresh_keys();
        if (r->kind != OBSERVER) refresh_all_ops();
    }
}

kw_registration *add_registration(kw_scope *s, const kw_registration *what) {
    if (!kw_ok(s)) return NULL;
    kw_registration copy = *what;
    const char **strings[] = {&copy.name, &copy.layer.above, &copy.layer.below, &copy.layer.must_be_above};
    int n_strings = copy.kind == CLAIM ? KW_COUNT(strings) : 1;
    size_t bytes = sizeof copy;
    for (int i = 0; i < n_strings; i++) bytes += *strings[i] ? strlen(*strings[i]) + 1 : 0;
    kw_registration *r = malloc(bytes);
    if (!r) {
        fail_out_of_memory(s);
        return NULL;
    }
    char *text = (char *)(r + 1);
    for (int i = 0; i < n_strings; i++) {
        const char *original = *strings[i];
        if (!original) continue;
        *strings[i] = text;
        text = stpcpy(text, original) + 1;
    }
    *r = copy;
    r->owner = s->thread->loading ?: &host;
    r->owner_older = r->owner->newest;
    r->owner->newest = r;
    kw_registration **list = r->op ? &r->op->newest : &newest_of_kind[r->kind];
    r->older = *list;
    STORE(*list, r);
    take_effect(r);
    return r;
}

void kw_unregister(kw_registration *r) {
    if (!r) return;
    lock_registry();
    STORE(r->removed, true);
    take_effect(r);
    unlock_registry();
}

void activate_owner(owner *plugin) {
    STORE(plugin->active, true);
    refresh_keys();
    refresh_all_ops();
}

void refuse_owner(owner *plugin, const char *reason) {
    plugin->info.refusal = (reason ? strdup(reason) : NULL) ?: "out of memory";
    STORE(plugin->active, false);
    for (kw_registration *r = plugin->newest; r; r = r->owner_older) {
        if (r->kind == CLAIM && !r->removed) release_claim(r);
        STORE(r->removed, true);
    }
    refresh_keys();
    refresh_all_ops();
}

/* The newest in a list that has this kind and name and has not been removed. */
static const kw_registration *standing(const kw_registration *r, registration_kind kind, const char *name) {
    while (r && (r->removed || r->kind != kind || (name && strcmp(r->name, name) != 0))) r = r->older;
    return r;
}

/* Adds a registration for the operator `op_name`, if given. With a `noun`, there may be only one such. */
static kw_registration *add(kw_scope *s, const char *op_name, kw_registration what, const char *noun) {
    if (op_name) what.op = (kw_op *)kw_op_named(s, op_name);
    if (!kw_ok(s)) return NULL;
    lock_registry();
    const kw_registration *list = what.op ? what.op->newest : newest_of_kind[what.kind];
    const kw_registration *rival = noun ? standing(list, what.kind, what.name) : NULL;
    if (rival) {
        kw_fail(s, KW_INVALID, "\"%s\" has already given the %s of %s", rival->owner->info.name, noun,
                op_name ?: what.name ?: "all other operators");
    }
    kw_registration *made = add_registration(s, &what);
    unlock_registry();
    return made;
}

kw_registration *kw_define(kw_scope *s, const char *schema, const char *tags) {
    const definition *parsed = parse_definition(s, schema, tags ?: "");
    if (!parsed) return NULL;
    kw_op *op = (kw_op *)kw_op_named(s, parsed->name);
    lock_registry();
    const kw_registration *rival = op ? standing(op->newest, SCHEMA, NULL) : NULL;
    if (rival && strcmp(op->definition->schema.text, schema) != 0) {
        kw_fail(s, KW_INVALID, "cannot define %s: \"%s\" has defined it as %s", schema, rival->owner->info.name,
                op->definition->schema.text);
    }
    kw_registration *made = add_registration(s, &(kw_registration){SCHEMA, .op = op, .data = parsed});
    unlock_registry();
    if (!made) kw_value_release(parsed->memory);
    return made;
}

static uint64_t taken_layers(kw_scope *s, const char *names) {
    uint64_t ids = 0;
    for (const char *name; (name = next_word(s, &names));) {
        int id = id_of(kw_find_key(s, name));
        if (KW_CHECK(s, keys.functionalities[id].traits & INTRINSIC,
                     "%s is no part of a tensor's value, so a kernel cannot take it", name)) {
            ids |= UINT64_C(1) << id;
        }
    }
    return ids;
}

kw_registration *kw_register(kw_scope *s, const kw_kernel_spec *given) {
    kw_kernel_spec spec;
    READ_SIZED(spec, given, takes);
    const char *target = spec.op ?: "a fallback";
    if (!check_key(s, spec.key) ||
        !KW_CHECK(s, !spec.kernel != !spec.choose, "%s needs either `kernel` or `choose`", target) ||
        !KW_CHECK(s, spec.op || !is_composite(id_of(spec.key)), "%s cannot have a fallback", kw_key_name(spec.key))) {
        return NULL;
    }
    kw_registration what = {KERNEL, .key = spec.key, .name = spec.overrides, .spec = spec};
    what.taken = taken_layers(s, spec.takes);
    return add(s, spec.op, what, NULL);
}

kw_registration *kw_register_kernel(kw_scope *s, const char *op, kw_key key, kw_kernel kernel) {
    return kw_register(s, &(kw_kernel_spec){.op = op, .key = key, .kernel = kernel});
}

kw_registration *kw_register_fallback(kw_scope *s, kw_key key, kw_kernel kernel) {
    return kw_register_kernel(s, NULL, key, kernel);
}

kw_registration *kw_register_rules(kw_scope *s, const char *op, const kw_rules *rules) {
    kw_registration what = {RULES};
    READ_SIZED(what.rules, rules, metadata_only);
    return add(s, op, what, "rules");
}

kw_registration *kw_register_property(kw_scope *s, const char *op, const char *name, const void *value) {
    return add(s, op, (kw_registration){PROPERTY, .name = name, .data = value}, name);
}

const void *kw_op_property(const kw_op *op, const char *name) {
    lock_registry();
    const kw_registration *found = standing(op->newest, PROPERTY, name);
    unlock_registry();
    return found ? found->data : NULL;
}

kw_registration *kw_observe(kw_scope *s, kw_observer observer, void *data) {
    return add(s, NULL, (kw_registration){OBSERVER, .observer = observer, .data = data}, NULL);
}

void kw_provide(kw_scope *s, const char *name, const void *service) {
    add(s, NULL, (kw_registration){SERVICE, .name = name, .data = service}, "service table");
}

const void *kw_service(kw_scope *s, const char *name, size_t min_size, const char *plugin) {
    if (!kw_ok(s)) return NULL;
    for (const kw_registration *r = newest_registration(SERVICE); r; r = r->older) {
        if (!in_force(r) || strcmp(r->name, name) != 0) continue;
        if (*(const size_t *)r->data >= min_size) return r->data;
        kw_fail(s, KW_UNSUPPORTED, "the plugin \"%s\" is older than this program needs; upgrade it", plugin);
    }
    if (check_started(s)) kw_fail(s, KW_UNSUPPORTED, "the plugin \"%s\" is not loaded; %s", plugin, plugin_search_note);
    return NULL;
}
