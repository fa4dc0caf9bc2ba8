/* Runs a plan: one loop that calls each kernel on its place in the arena. */
#include "examples.h"
#include "steps.h"

#include <keyway/private/interrupts.h>
#include <keyway/private/library.h>
#include <keyway/private/models.h>
#include <keyway/private/values.h>
#include <keyway/shapes.h>

typedef struct plan_run {
    const plan *plan;
    kw_values inputs;
    kw_storage *arena;
    place *places;     /* For each buffer. */
    const place *kept; /* The plan's, as it was at the start. */
} plan_run;

static void vacate(place *at) {
    if (at->is_retained) kw_object_release(at->storage);
    *at = (place){0};
}

static place find_place(kw_scope *s, const plan_run *r, const buffer *b) {
    const kw_tensor *input = b->input >= 0 ? r->inputs.at[b->input].tensor : NULL;
    if (input) return (place){input->storage, (int64_t)(kw_byte_offset(input) - b->offset)};
    if (b->is_fixed && r->kept) return r->kept[b->number];
    if (b->is_in_arena && r->arena) return (place){r->arena, (int64_t)b->offset};
    return (place){kw_object_retain(storage_for(s, r->plan->workspace->target.device, b->dtype, b->bytes)), 0, true};
}

static kw_tensor *real_tensor(kw_scope *s, kw_tensor *t, void *data) {
    const plan_run *r = data;
    const buffer *b = buffer_of(t);
    if (!b) return t;
    if (t == b->whole) return r->inputs.at[b->input].tensor;
    place *at = &r->places[b->number];
    if (!at->storage) *at = find_place(s, r, b);
    int64_t offset = t->numel > 0 ? at->offset / (int64_t)kw_dtype_size(t->dtype) + t->offset : 0;
    return kw_tensor_on(s, at->storage, t->dtype, kw_sizes(t), t->strides, offset);
}

static bool have_same_layout(const kw_tensor *a, const kw_tensor *b) {
    for (int32_t d = 0; d < a->dim; d++) {
        if (a->sizes[d] > 1 && a->strides[d] != b->strides[d]) return false;
    }
    return true;
}

/* A kernel need not ask for the results that the plan has allocated. Its own then take their place if they can. */
static void take_result(kw_scope *s, const plan_run *r, const kw_tensor *stand_in, kw_tensor *planned,
                        kw_tensor *given) {
    if (!stand_in || given == planned ||
        (given && given->storage == planned->storage && given->offset == planned->offset))
        return;
    if (!given || given->dtype != planned->dtype || !kw_same_ints(kw_sizes(given), kw_sizes(planned))) {
        kw_fail(s, KW_INTERNAL, "the kernel gave %s in place of %s", kw_value_text(s, kw_tensor_value(given)),
                kw_tensor_text(s, planned));
        return;
    }
    const buffer *b = buffer_of(stand_in);
    bool is_exclusive =
        given->storage->object.refs == 1 && !kw_tensor_is_shared(given) && is_plain(s, kw_tensor_value(given));
    if (b->input >= 0 || !is_exclusive || !kw_same_device(given->device, planned->device) ||
        !have_same_layout(given, planned)) {
        kw_copy_(s, planned, given);
        return;
    }
    vacate(&r->places[b->number]);
    r->places[b->number] = (place){kw_object_retain(given->storage),
                                   (int64_t)kw_byte_offset(given) - (int64_t)kw_byte_offset(stand_in), true};
}

static void count_write(kw_value v) {
    for (int64_t i = 0; i < kw_tensor_count(v); i++) {
        if (kw_tensor_at(v, i)) kw_storage_changed(kw_tensor_at(v, i)->storage);
    }
}

static void run_step(kw_scope *s, plan_run *r, const step *next) {
    kw_value args[KW_MAX_ARGS], planned[KW_MAX_ARGS], given[KW_MAX_ARGS];
    kw_values results = as_values(next->results);
    for (uint32_t i = 0; i < next->args.n; i++) args[i] = kw_map_tensors(s, next->args.list[i], real_tensor, r);
    for (int64_t i = 0; i < results.n; i++) planned[i] = kw_map_tensors(s, results.at[i], real_tensor, r);
    kw_dispatch_into(s, next->op, (kw_values){args, next->args.n}, (kw_values){planned, results.n}, given);
    for (int64_t i = 0; i < results.n && kw_ok(s); i++) {
        for (int64_t j = 0; j < kw_tensor_count(results.at[i]); j++) {
            kw_tensor *made = j < kw_tensor_count(given[i]) ? kw_tensor_at(given[i], j) : NULL;
            take_result(s, r, kw_tensor_at(results.at[i], j), kw_tensor_at(planned[i], j), made);
        }
    }
    /* A kernel may keep what it has made of a tensor until the version of its storage moves. */
    FOR_EACH_BIT(i, kw_ok(s) ? next->written : 0) count_write(args[i]);
    if (r->arena) kw_storage_changed(r->arena);
    for (const buffer *b = next->spent; b; b = b->next_spent) vacate(&r->places[b->number]);
    if (!kw_ok(s) && next->op != next->node_op) kw_error_context(s, "%s", kw_op_name(next->node_op));
    if (!kw_ok(s) && next->node_name) kw_error_context(s, "at the node \"%s\"", next->node_name);
}

static void add_notes(kw_scope *s, plan *p, kw_value v) {
    enum { LINE = 64 };
    if (v.tag >= KW_TAG_INTS && v.tag <= KW_TAG_LIST) {
        for (size_t at = 0; at < v.n * sizeof v; at += LINE) APPEND(s, p->notes, (const char *)v.pointer + at);
    }
    for (int64_t i = 0; can_list_tensors(v) && i < v.n; i++) add_notes(s, p, flat_item(v, i));
    if (v.tag != KW_TAG_TENSOR) return;
    const void *parts[] = {v.tensor,          (const char *)v.tensor + LINE,
                           v.tensor->sizes,   v.tensor->strides,
                           v.tensor->storage, buffer_of(v.tensor)};
    for (int i = 0; i < KW_COUNT(parts) && parts[i]; i++) APPEND(s, p->notes, parts[i]);
}

void list_notes(kw_scope *s, plan *p) {
    for (step *each = p->steps.at; each < p->steps.at + p->steps.n; each++) {
        add_notes(s, p, each->args);
        add_notes(s, p, each->results);
        each->n_notes = p->notes.n;
    }
}

static void run_steps(kw_scope *s, plan_run *r) {
    interrupt_source *interrupts = find_interrupt_source(s);
    kw_scope below = kw_scope_within(s);
    begin_real_calls(&below);
    kw_scope turn = kw_scope_within(&below);
    for (int64_t i = 0, n_fetched = 0; i < r->plan->steps.n && kw_ok(&turn); i++) {
        for (int64_t wanted = r->plan->steps.at[i + (i + 1 < r->plan->steps.n)].n_notes; n_fetched < wanted;
             n_fetched++)
            __builtin_prefetch(r->plan->notes.at[n_fetched]);
        if (r->kept && r->plan->steps.at[i].is_fixed) continue;
        run_step(&turn, r, &r->plan->steps.at[i]);
        if (interrupts && kw_ok(&turn)) interrupts->poll(&turn, interrupts);
        kw_scope_reset(&turn);
    }
    kw_scope_close(&turn);
    kw_scope_close(&below);
}

/* Autograd must know that a view of an input is one, should the caller write to it later. */
static kw_tensor *real_output(kw_scope *s, kw_tensor *t, void *data) {
    const plan_run *r = data;
    const buffer *b = buffer_of(t);
    kw_tensor *input = b && b->input >= 0 ? r->inputs.at[b->input].tensor : NULL;
    kw_tensor *output = real_tensor(s, t, data);
    if (!input || output == input || !kw_ok(s)) return output;
    output = kw_tensor_view(s, input, output->dtype, kw_sizes(output), output->strides, output->offset);
    if (!(input->flags & KW_IS_INFERENCE)) kw_tensor_set_base(output, kw_tensor_base(input) ?: input);
    return output;
}

kw_values run_plan(kw_scope *s, compiled *self, kw_values inputs) {
    plan *p = (plan *)self;
    plan_run r = {p, inputs, .places = kw_alloc(s, p->buffers.n, sizeof(place)),
                  __atomic_load_n(&p->kept, __ATOMIC_ACQUIRE)};
    if (!r.places) return (kw_values){0};
    r.arena = p->arena_bytes > 0 ? take_arena(s, p->workspace, p->arena_bytes) : NULL;
    run_steps(s, &r);
    if (p->n_fixed_steps > 0 && !r.kept && kw_ok(s)) keep_fixed_buffers(s, p, r.places);
    kw_value outputs = kw_ok(s) ? kw_map_tensors(s, p->outputs, real_output, &r) : kw_none();
    for (int64_t i = 0; i < p->buffers.n; i++) vacate(&r.places[i]);
    give_back_arena(s, p->workspace, r.arena);
    return kw_ok(s) ? as_values(outputs) : (kw_values){0};
}
