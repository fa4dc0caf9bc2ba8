/* Decides for each run of a model whether to follow a plan, make one, or go node by node. */
#include "optimizer.h"
#include "plan.h"

#include <keyway/inspect.h>
#include <keyway/private/library.h>
#include <pthread.h>

/* A plan is never pushed out by another, so that ever-changing shapes cannot cause endless compiling. */
enum { MAX_PLANS = 8, MAX_CASES = 32, MAX_REVISIONS = 3 };

/* The runs that had inputs of the same shapes. */
typedef struct run_case {
    kw_value shapes; /* Owned. None if the case is free. */
    int64_t n_runs, n_revisions;
    plan *plan; /* Retained. */
    bool is_ready;
} run_case;

typedef struct optimizer {
    kw_object object;
    pthread_mutex_t lock;

    /* What the cases hold for. `weights` owns the storages, so that no other takes their addresses. */
    kw_value weights;
    uint64_t tables_version;

    run_case cases[MAX_CASES];
    int n_plans, next_to_reuse;
} optimizer;

/* The thread's slot holds an object while optimizing is off. */
static kw_slot off_slot;
static kw_key write_counter, meta;

void optimizer_init(kw_scope *s) {
    off_slot = kw_find_slot(s, "formats.no_optimize");
    write_counter = kw_find_key(s, "ADInplaceOrView");
    meta = kw_find_key(s, "Meta");
}

void set_optimize(kw_scope *s, bool on) {
    static const kw_type type = {"NoOptimize"};
    kw_thread_set_slot(s, off_slot, on ? NULL : kw_object_new(s, &type, sizeof(kw_object)));
}

static void forget_case(optimizer *o, run_case *c) {
    o->n_plans -= c->plan != NULL;
    kw_object_release(c->plan);
    kw_value_release(c->shapes);
    *c = (run_case){0};
}

static void forget_all(optimizer *o) {
    for (int i = 0; i < MAX_CASES; i++) forget_case(o, &o->cases[i]);
    kw_value_release(o->weights);
    o->weights = kw_none();
}

static void destroy_optimizer(kw_object *object) {
    forget_all((optimizer *)object);
    pthread_mutex_destroy(&((optimizer *)object)->lock);
}

optimizer *optimizer_new(kw_scope *s) {
    static const kw_type type = {"Optimizer", destroy_optimizer};
    optimizer *o = kw_object_new(s, &type, sizeof *o);
    if (o) pthread_mutex_init(&o->lock, NULL);
    return o;
}

/* Whether nothing but the backend would see the run's operators, and a write to a weight would not go unnoticed. */
static bool is_unwatched(kw_scope *s, const target *on, kw_values args) {
    if (kw_thread_slot(s, off_slot) || kw_is_observed() || !kw_keyset_has(kw_included(s), write_counter)) return false;
    if (kw_included(s) & ~kw_excluded(s) & ~on->plain_keys) return false;
    for (int64_t i = 0; i < args.n; i++) {
        const kw_tensor *t = kw_tensor_at(args.at[i], 0);
        if (t && (!is_plain(on, t) || (t->flags & KW_REQUIRES_GRAD && kw_grad_enabled(s)))) return false;
    }
    return true;
}

static bool *find_constants(kw_scope *s, const model *m, kw_values args) {
    bool *is_constant = kw_alloc(s, args.n, sizeof *is_constant);
    for (int64_t i = 0; is_constant && i < args.n; i++) {
        const kw_tensor *t = kw_tensor_at(args.at[i], 0);
        bool is_weight = t && i < m->n_state && !m->written[i] && t == m->state[i].tensor;
        is_constant[i] = is_weight && !__atomic_load_n(&t->storage->is_lent, __ATOMIC_RELAXED);
    }
    return is_constant;
}

typedef struct description {
    kw_value *items;
    int64_t n;
} description;

/* Appends all that a plan relies on in one argument. */
static void describe(description *d, kw_value v, bool is_constant) {
    const kw_tensor *t = kw_tensor_at(v, 0);
    if (!t) return;
    d->items[d->n++] = kw_dtype_value(t->dtype);
    d->items[d->n++] = kw_ints_value(kw_sizes(t));
    d->items[d->n++] = kw_ints_value(kw_strides(t));
    if (!is_constant) return;
    d->items[d->n++] = kw_object_value(t->storage);
    d->items[d->n++] = kw_int((int64_t)__atomic_load_n(&t->storage->version, __ATOMIC_RELAXED));
    d->items[d->n++] = kw_int(t->offset);
    d->items[d->n++] = kw_bool(t->flags & KW_REQUIRES_GRAD); /* A folded view of it would require one too. */
}

static kw_value describe_all(kw_scope *s, const kw_value *args, const bool *is_constant, int64_t n) {
    enum { MAX_ITEMS_EACH = 7 };
    description d = {kw_alloc(s, n * MAX_ITEMS_EACH, sizeof(kw_value))};
    for (int64_t i = 0; i < n && kw_ok(s); i++) describe(&d, args[i], is_constant[i]);
    return kw_list_value((kw_values){d.items, d.n});
}

static bool are_equal(kw_value a, kw_value b) {
    if (a.tag != b.tag || a.n != b.n) return false;
    if (a.tag == KW_TAG_INTS) return a.n == 0 || memcmp(a.ints, b.ints, a.n * sizeof *a.ints) == 0;
    if (a.tag != KW_TAG_LIST) return a.i == b.i;
    for (uint32_t i = 0; i < a.n; i++) {
        if (!are_equal(a.list[i], b.list[i])) return false;
    }
    return true;
}

static run_case *case_for(kw_scope *s, optimizer *o, kw_value weights, kw_value shapes) {
    if (!are_equal(o->weights, weights) || o->tables_version != kw_tables_version()) {
        forget_all(o);
        o->tables_version = kw_tables_version();
        o->weights = kw_value_own(s, weights);
    }
    for (run_case *c = o->cases; c < o->cases + MAX_CASES; c++) {
        if (are_equal(c->shapes, shapes)) return c;
    }
    run_case *reused;
    do {
        reused = &o->cases[o->next_to_reuse];
        o->next_to_reuse = (o->next_to_reuse + 1) % MAX_CASES;
    } while (reused->plan);
    forget_case(o, reused);
    reused->shapes = kw_value_own(s, shapes);
    return reused;
}

/* The scope owns both plans. */
typedef struct choice {
    plan *ready; /* To follow, or else to be replaced by the other. */
    plan *to_make;
} choice;

static bool needs_revision(const run_case *c) {
    return __atomic_load_n(&c->plan->has_misfit, __ATOMIC_RELAXED) && c->n_revisions < MAX_REVISIONS;
}

/* While one thread makes a plan, the others go without. */
static choice choose_plan(kw_scope *s, const model *m, const target *on, run_case *c) {
    optimizer *o = m->optimizer;
    choice chosen = {c->is_ready ? (plan *)kw_hold(s, kw_object_value(c->plan)).object : NULL};
    if (c->plan ? !c->is_ready || !needs_revision(c) : c->n_runs++ < on->backend->plain_runs) return chosen;
    if (c->plan || o->n_plans < MAX_PLANS) chosen.to_make = plan_new(s, m->head.graph, *on);
    if (!chosen.to_make) return chosen;
    c->n_revisions += c->plan != NULL;
    o->n_plans += c->plan == NULL;
    kw_object_release(c->plan);
    c->plan = kw_object_retain(chosen.to_make);
    c->is_ready = false;
    return chosen;
}

/* The plan's case is gone if the weights have changed meanwhile. */
static void settle_plan(optimizer *o, const plan *made, bool is_whole) {
    pthread_mutex_lock(&o->lock);
    for (run_case *c = o->cases; c < o->cases + MAX_CASES; c++) {
        if (c->plan != made) continue;
        c->is_ready = is_whole;
        if (!is_whole) forget_case(o, c);
    }
    pthread_mutex_unlock(&o->lock);
}

/* A program need not go through the layer that counts writes. */
static void count_writes(const model *m, kw_values args) {
    for (int64_t i = 0; i < args.n; i++) {
        if (m->written[i] && args.at[i].tag == KW_TAG_TENSOR) kw_storage_changed(args.at[i].tensor->storage);
    }
}

static kw_values run_optimized(kw_scope *s, const model *m, const target *on, kw_values args) {
    const bool *is_constant = find_constants(s, m, args);
    if (!kw_ok(s)) return (kw_values){0};
    kw_value weights = describe_all(s, args.at, is_constant, m->n_state);
    kw_value shapes = describe_all(s, args.at + m->n_state, is_constant + m->n_state, m->head.n_inputs);
    if (!kw_ok(s)) return (kw_values){0};

    pthread_mutex_lock(&m->optimizer->lock);
    choice chosen = choose_plan(s, m, on, case_for(s, m->optimizer, weights, shapes));
    pthread_mutex_unlock(&m->optimizer->lock);
    if (!chosen.ready && !chosen.to_make) return kw_graph_run(s, m->head.graph, args);

    count_writes(m, args);
    if (!chosen.to_make) return plan_run(s, chosen.ready, args);
    kw_values outputs = plan_while_running(s, chosen.to_make, chosen.ready, args, is_constant);
    settle_plan(m->optimizer, chosen.to_make, kw_ok(s));
    return outputs;
}

static bool has_meta(kw_scope *s) {
    const kw_key_info *info = kw_describe_key(s, meta);
    return info && info->plugin && !info->disabled_by;
}

kw_values run_model(kw_scope *s, const model *m, kw_values args) {
    target on = {kw_backend_of(m->head.device.key), m->head.device};
    bool can_compile = on.backend && on.backend->compile && on.backend->run && has_meta(s);
    const kw_key_info *key = can_compile ? kw_describe_key(s, on.device.key) : NULL;
    if (key) on.plain_keys = key->tensor_keys;
    return key && is_unwatched(s, &on, args) ? run_optimized(s, m, &on, args) : kw_graph_run(s, m->head.graph, args);
}
