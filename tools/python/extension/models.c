/* Exported models and files of tensors. */
#include "binding.h"

#include <keyway/formats.h>
#include <keyway/private/clock.h>
#include <keyway/private/interrupts.h>
#include <keyway/quantize.h>
#include <unistd.h>

enum { INTERVAL_MS = 100 };

typedef struct signal_watcher {
    interrupt_source head;
    double next_poll;
    bool has_raised;
} signal_watcher;

/* It takes the GIL, so it does so seldom. The compiler goes on after some errors, so it raises until the run has ended.
 */
static void run_signal_handlers(kw_scope *s, interrupt_source *self) {
    signal_watcher *w = (signal_watcher *)self;
    double now = milliseconds();
    if (now < w->next_poll && !w->has_raised) return;
    w->next_poll = now + INTERVAL_MS;
    PyGILState_STATE gil = PyGILState_Ensure();
    if (w->has_raised) PyErr_SetNone(PyExc_KeyboardInterrupt);
    w->has_raised = w->has_raised || PyErr_CheckSignals() != 0;
    if (w->has_raised) fail_with_exception(s);
    PyGILState_Release(gil);
}

/* A guard. Python handles signals only on the main thread. */
static void watch_signals(kw_scope *s) {
    static const kw_type type = {"SignalWatcher"};
    signal_watcher *w = gettid() == getpid() ? kw_object_new(s, &type, sizeof *w) : NULL;
    if (!w) return;
    w->head.poll = run_signal_handlers;
    w->next_poll = milliseconds() + INTERVAL_MS;
    kw_thread_set_slot(s, kw_find_slot(s, INTERRUPT_SLOT), w);
}

/* A list of (name, tensor). */
static kw_value pairs_of(kw_scope *s, kw_dict dict) {
    kw_value *pairs = kw_alloc(s, dict.n, sizeof *pairs);
    for (int64_t i = 0; pairs && i < dict.n; i++) {
        kw_values pair = KW_VALUES(kw_string_value(dict.at[i].name), kw_tensor_value(dict.at[i].tensor));
        pairs[i] = kw_hold(s, kw_list_value(pair));
    }
    return kw_list_value((kw_values){pairs, dict.n});
}

/* An empty name is none. */
static kw_dict dict_of(kw_scope *s, kw_value names, kw_value tensors) {
    KW_CHECK(s, names.n == tensors.n, "%" PRIu32 " names do not fit %" PRIu32 " tensors", names.n, tensors.n);
    kw_named_tensor *items = kw_alloc(s, names.n, sizeof *items);
    for (int64_t i = 0; items && i < names.n; i++) {
        const char *name = names.list[i].string;
        items[i] = (kw_named_tensor){name[0] ? name : NULL, tensors.tensors[i]};
    }
    return (kw_dict){items, items ? names.n : 0};
}

/* (path, device, mmap) -> (session, parameters, buffers, names of the inputs) */
static kw_value load_model(kw_scope *s, const kw_value *args) {
    if (args[2].i) kw_set_mmap(s, true);
    const kw_model *model = kw_model_load(s, args[0].string, args[1].device);
    const kw_session *session = kw_session_new(s, model);
    kw_value *inputs = session ? kw_alloc(s, model->n_inputs, sizeof *inputs) : NULL;
    if (!inputs) return kw_none();
    for (int64_t i = 0; i < model->n_inputs; i++) inputs[i] = kw_string_value(model->inputs[i].name);
    kw_value parameters = pairs_of(s, session->parameters), buffers = pairs_of(s, session->buffers);
    kw_value names = kw_list_value((kw_values){inputs, model->n_inputs});
    return kw_hold(s, kw_list_value(KW_VALUES(kw_object_value(session), parameters, buffers, names)));
}

static kw_value run_model(kw_scope *s, const kw_value *args) {
    kw_session *session = object_in(s, args[0], "Session");
    if (!args[3].i) kw_set_optimize(s, false);
    watch_signals(s);
    return pairs_of(s, kw_session_run(s, session, dict_of(s, args[1], args[2])));
}

static kw_value read_tensors(kw_scope *s, const kw_value *args) {
    if (args[1].i) kw_set_mmap(s, true);
    return pairs_of(s, kw_read_tensors(s, args[0].string));
}

static kw_value write_tensors(kw_scope *s, const kw_value *args) {
    kw_write_tensors(s, args[0].string, dict_of(s, args[1], args[2]));
    return kw_none();
}

/* The callable gives (format, rounds_input). */
static void annotate(kw_scope *s, kw_annotation *note, void *callable) {
    kw_value chosen =
        call_python(s, callable,
                    KW_VALUES(kw_string_value(note->op), kw_string_value(note->node), kw_string_value(note->weight),
                              kw_ints_value(note->sizes), kw_int(note->format), kw_bool(note->rounds_input)));
    note->format = (kw_weight_format)item_of(s, chosen, 0).i;
    note->rounds_input = item_of(s, chosen, 1).i;
}

static void poll_signals(kw_scope *s, const char *stage, int64_t done, int64_t total, void *data) {
    (void)stage, (void)done, (void)total, (void)data;
    interrupt_source *interrupts = find_interrupt_source(s);
    if (interrupts) interrupts->poll(s, interrupts);
}

/* (source, destination, weights, activations, names, tensors, largest error, annotate) -> the report */
static kw_value quantize(kw_scope *s, const kw_value *args) {
    watch_signals(s);
    kw_quantize_options options = {sizeof options,
                                   (kw_weight_format)args[2].i,
                                   (kw_activations)args[3].i,
                                   dict_of(s, args[4], args[5]),
                                   args[6].f,
                                   annotate,
                                   poll_signals,
                                   unbox(args[7].object)};
    return kw_string_value(kw_quantize_file(s, args[0].string, args[1].string, &options));
}

const service model_services[] = {
    {"load_model", "sdb", load_model, LONG},       {"run_model", "vSTb", run_model, LONG},
    {"quantize", "ssiiSTfp", quantize, LONG},      {"read_tensors", "sb", read_tensors, LONG},
    {"write_tensors", "sST", write_tensors, LONG}, {NULL},
};
