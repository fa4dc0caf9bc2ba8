/* Makes a plan shorter. The passes see only a graph's nodes, but a decomposition makes several steps of one: so here
 * the steps that nothing reads go, and runs of elementwise steps become one fused::map. */
#include "passes/formula.h"
#include "steps.h"

#include <keyway/private/library.h>
#include <keyway/private/values.h>
#include <keyway/shapes.h>

/* How many steps before its last a run may begin. */
enum { REACH = 64 };

/* What the steps do with one buffer. */
typedef struct traffic {
    int32_t n_reads, n_writes, last_write;
} traffic;

/* A step that fills the whole of a temporary, element by element. */
typedef struct elementwise {
    kw_tensor *out; /* NULL for any other step. */
    int64_t expression;
    kw_dtype compute;
    kw_values operands;
} elementwise;

typedef struct pruning {
    plan *plan;
    const kw_op *map, *copy;
    traffic *traffic;
    elementwise *elementwise;
    int32_t at;   /* The step that is being visited. */
    bool is_read; /* Whether something reads what it writes. */
} pruning;

static traffic *traffic_of(const pruning *p, const kw_tensor *t) {
    return t && buffer_of(t) ? &p->traffic[buffer_of(t)->number] : NULL;
}

static kw_tensor *note_if_read(kw_scope *s, kw_tensor *t, void *data) {
    (void)s;
    pruning *p = data;
    const traffic *seen = traffic_of(p, t);
    p->is_read |= t && (!seen || seen->n_reads > 0 || buffer_of(t)->input >= 0);
    return t;
}

static kw_tensor *note_write(kw_scope *s, kw_tensor *t, void *data) {
    (void)s;
    traffic *seen = traffic_of(data, t);
    if (seen && seen->n_writes++ == 0) seen->last_write = ((pruning *)data)->at;
    return t;
}

static kw_tensor *note_read(kw_scope *s, kw_tensor *t, void *data) {
    (void)s;
    if (traffic_of(data, t)) traffic_of(data, t)->n_reads++;
    return t;
}

static void drop(step *each) {
    kw_value_release(each->args);
    kw_value_release(each->results);
    *each = (step){0};
}

/* Goes from the last step to the first, so a step's readers are known by its turn. */
static void drop_unread(kw_scope *s, pruning *p, bool skips_checks) {
    kw_map_tensors(s, p->plan->outputs, note_read, p);
    for (p->at = (int32_t)p->plan->steps.n - 1; p->at >= 0; p->at--) {
        step *each = &p->plan->steps.at[p->at];
        bool only_fills = each->op == p->map || each->op == p->copy;
        p->is_read = !only_fills && (!skips_checks || effects_of(each->op, each->args.list).is_random);
        visit_written(s, each, note_if_read, p);
        if (!p->is_read || (kw_op_has_tag(each->op, "uninitialized") && !each->written)) {
            drop(each);
            continue;
        }
        visit_written(s, each, note_write, p);
        for (uint32_t i = only_fills; i < each->args.n; i++) kw_map_tensors(s, each->args.list[i], note_read, p);
    }
}

static elementwise elementwise_of(const pruning *p, const step *each) {
    if (each->op != p->map && each->op != p->copy) return (elementwise){0};
    const kw_value *args = each->args.list;
    kw_tensor *out = args[0].tensor;
    const buffer *b = buffer_of(out);
    if (!b || b->input >= 0 || tensor_bytes(out) != b->bytes) return (elementwise){0};
    if (each->op == p->map) return (elementwise){out, args[1].i, (kw_dtype)args[2].i, as_values(args[3])};
    bool is_exact = buffer_of(args[1].tensor) && args[1].tensor->dtype != KW_FLOAT64;
    return (elementwise){is_exact ? out : NULL, KW_EXPR_COPY, KW_FLOAT32, {args + 1, 1}};
}

/* The steps of one formula, from the last to the first. */
typedef struct run {
    const elementwise *members[KW_MAX_FUSED_STEPS];
    int n;
} run;

static bool is_constant(const elementwise *e) {
    return e->expression == KW_EXPR_COPY && kw_is_number(e->operands.at[0]) && e->compute == e->out->dtype;
}

/* Whether `t` has, element for element, what the step computes. */
static bool is_result_of(const elementwise *e, const kw_tensor *t) {
    if (!t || t->storage != e->out->storage || t->dtype != e->out->dtype) return false;
    return is_constant(e) ||
           (kw_same_ints(kw_sizes(t), kw_sizes(e->out)) && kw_same_ints(kw_strides(t), kw_strides(e->out)));
}

static int64_t source_in(kw_scope *s, const run *r, formula *f, kw_value operand, kw_dtype compute) {
    const kw_tensor *t = kw_tensor_at(operand, 0);
    if (!t || t->flags & KW_IS_WRAPPED_NUMBER) return source_for_number(s, f, operand, compute);
    if (!can_be_operand(t, compute)) return -1;
    for (int64_t i = r->n - 1, n_steps = 0; i > 0; i--) {
        const elementwise *e = r->members[i];
        if (is_result_of(e, t))
            return is_constant(e) ? source_for_number(s, f, e->operands.at[0], t->dtype) : STEP_SOURCE + n_steps;
        n_steps += !is_constant(e);
    }
    return add_tensor(f, operand);
}

static bool write_run(kw_scope *s, const run *r, formula *f) {
    f->n_tensors = f->n_numbers = f->n_steps = 0;
    for (int i = r->n - 1; i >= 0; i--) {
        const elementwise *e = r->members[i];
        if (i > 0 && is_constant(e)) continue;
        kw_step step = step_for(e->expression, e->compute, e->out->dtype);
        for (int64_t k = 0; step.expression >= 0 && k < e->operands.n; k++) {
            if ((step.sources[k] = source_in(s, r, f, e->operands.at[k], e->compute)) < 0) return false;
        }
        if (step.expression < 0 || add_step(f, step) < 0) return false;
    }
    int64_t room[KW_MAX_DIMS];
    kw_ints sizes = KW_NO_INTS;
    for (int64_t k = 0; k < f->n_tensors; k++)
        sizes = kw_broadcast_sizes(s, sizes, kw_sizes(f->tensors[k].tensor), room);
    return f->n_tensors > 0 && kw_same_ints(sizes, kw_sizes(r->members[0]->out));
}

/* Only the run may read the step's result, and nothing may write to its operands later. */
static bool may_join(const pruning *p, const run *r, int32_t at) {
    const elementwise *e = &p->elementwise[at];
    if (!e->out || traffic_of(p, e->out)->n_writes > 1) return false;
    if ((!is_constant(e) && !kw_same_ints(kw_sizes(e->out), kw_sizes(r->members[0]->out)))) return false;
    int32_t n_reads = 0;
    for (int i = 0; i < r->n; i++) {
        kw_values operands = r->members[i]->operands;
        for (int64_t k = 0; k < operands.n; k++) n_reads += is_result_of(e, kw_tensor_at(operands.at[k], 0));
    }
    for (int64_t k = 0; k < e->operands.n; k++) {
        const traffic *seen = traffic_of(p, kw_tensor_at(e->operands.at[k], 0));
        if (seen && seen->last_write > at) return false;
    }
    return n_reads == traffic_of(p, e->out)->n_reads;
}

/* Puts one step in place of the run's. It takes the place of the last. */
static void replace_run(kw_scope *s, pruning *p, const run *r, const kw_op *op, kw_values args, kw_values results) {
    step *last = &p->plan->steps.at[r->members[0] - p->elementwise], made = *last;
    made.op = op;
    made.written = results.n == 0;
    made.args = kw_value_own(s, kw_list_value(args));
    made.results = kw_value_own(s, kw_list_value(results));
    for (int i = 0; i < r->n; i++) {
        drop(&p->plan->steps.at[r->members[i] - p->elementwise]);
        p->elementwise[r->members[i] - p->elementwise].out = NULL;
    }
    *last = made;
}

/* A scatter into zeros starts with a copy of them. */
static bool is_copy_of_constant(const elementwise *copy, const elementwise *source) {
    return copy->expression == KW_EXPR_COPY && is_constant(source) && copy->out->dtype == source->out->dtype;
}

static void fuse_run_ending_at(kw_scope *s, pruning *p, int32_t last) {
    run r = {{&p->elementwise[last]}, 1};
    kw_value out = kw_tensor_value(r.members[0]->out);
    formula f;
    if (!write_run(s, &r, &f)) return;
    for (int32_t at = last - 1; at >= 0 && at >= last - REACH && r.n < KW_MAX_FUSED_STEPS; at--) {
        if (!may_join(p, &r, at)) continue;
        r.members[r.n++] = &p->elementwise[at];
        if (r.n == 2 && is_copy_of_constant(r.members[0], r.members[1])) {
            kw_values fill = KW_VALUES(out, kw_int(KW_EXPR_COPY), kw_dtype_value(r.members[1]->compute),
                                       kw_list_value(r.members[1]->operands));
            return replace_run(s, p, &r, p->map, fill, (kw_values){0});
        }
        r.n -= !write_run(s, &r, &f);
    }
    if (r.n == 1) return;
    kw_value args[3];
    write_run(s, &r, &f);
    write_formula(s, &f, 0, args);
    const kw_op *op = kw_op_named(s, "fused::map");
    if (kw_ok(s)) kw_fit_argument(s, op, 0, &args[0]);
    replace_run(s, p, &r, op, (kw_values){args, KW_COUNT(args)}, KW_VALUES(out));
}

static kw_tensor *note_use(kw_scope *s, kw_tensor *t, void *data) {
    (void)s;
    buffer *b = t ? buffer_of(t) : NULL;
    if (b && b->first_step < 0) b->first_step = ((pruning *)data)->at;
    if (b) b->last_step = ((pruning *)data)->at;
    return t;
}

/* Closes the gaps among the steps, and finds when each buffer is first and last used. */
static void renumber(kw_scope *s, pruning *p) {
    plan *whole = p->plan;
    p->at = 0;
    for (int64_t i = 0; i < whole->steps.n; i++) {
        step each = whole->steps.at[i];
        if (!each.op) continue;
        whole->steps.at[i] = (step){0};
        whole->steps.at[p->at] = each;
        kw_map_tensors(s, each.args, note_use, p);
        kw_map_tensors(s, each.results, note_use, p);
        p->at++;
    }
    whole->steps.n = p->at;
    kw_map_tensors(s, whole->outputs, note_use, p);
}

void shorten_plan(kw_scope *outer, plan *whole, bool skips_checks) {
    kw_scope work = kw_scope_within(outer), *s = &work;
    pruning p = {whole, kw_op_named(s, "prim::map"), kw_op_named(s, "aten::copy_"),
                 kw_alloc(s, whole->buffers.n, sizeof(traffic)), kw_alloc(s, whole->steps.n, sizeof(elementwise))};
    if (kw_ok(s)) drop_unread(s, &p, skips_checks);
    if (kw_ok(s) && can_fuse(s, &whole->workspace->target, "fused::map", "prim::map")) {
        for (int64_t i = 0; i < whole->steps.n; i++) p.elementwise[i] = elementwise_of(&p, &whole->steps.at[i]);
        for (int32_t last = (int32_t)whole->steps.n - 1; last > 0 && kw_ok(s); last--) {
            if (p.elementwise[last].out) fuse_run_ending_at(s, &p, last);
        }
    }
    if (kw_ok(s)) renumber(s, &p);
    kw_scope_close(s);
}
