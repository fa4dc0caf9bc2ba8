/* Exported models and files of tensors. */
#include "binding.h"

#include <keyway/formats.h>
#include <keyway/private/clock.h>
#include <keyway/private/interrupts.h>
#include <keyway/private/models.h>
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

/* Python handles signals only on the main thread. */
void watch_signals(kw_scope *s) {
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

kw_dict dict_of(kw_scope *s, kw_value names, kw_value tensors) {
    KW_CHECK(s, names.n == tensors.n, "%" PRIu32 " names do not fit %" PRIu32 " tensors", names.n, tensors.n);
    kw_named_tensor *items = kw_alloc(s, names.n, sizeof *items);
    for (int64_t i = 0; items && i < names.n; i++) {
        const char *name = names.list[i].string;
        items[i] = (kw_named_tensor){name[0] ? name : NULL, tensors.tensors[i]};
    }
    return (kw_dict){items, items ? names.n : 0};
}

static kw_value strings_of(kw_scope *s, kw_names names) {
    kw_value *items = kw_alloc(s, names.n + 1, sizeof *items);
    for (int64_t i = 0; items && i < names.n; i++) items[i] = kw_string_value(names.at[i]);
    return kw_list_value((kw_values){items, items ? names.n : 0});
}

/* A path, or bytes. Reading those needs no GIL, as they cannot change. */
static kw_archive *archive_in(kw_scope *s, kw_value path, kw_value bytes) {
    PyObject *given = unbox(bytes.object);
    return path.tag ? kw_archive_open(s, path.string)
                    : kw_archive_in_memory(s, PyBytes_AsString(given), PyBytes_Size(given));
}

/* (path, bytes, device, mmap, programs) -> pairs of a name and a session. None is all the programs, and "" the usual
 * one. */
static kw_value load_sessions(kw_scope *s, const kw_value *args) {
    if (args[3].i) kw_set_mmap(s, true);
    kw_archive *archive = archive_in(s, args[0], args[1]);
    kw_values names =
        args[4].tag ? (kw_values){&args[4], 1} : as_values(strings_of(s, kw_archive_programs(s, archive)));
    kw_value *pairs = kw_alloc(s, names.n + 1, sizeof *pairs);
    for (int64_t i = 0; i < names.n && kw_ok(s); i++) {
        const char *name = names.at[i].string, *device = args[2].tag ? kw_device_text(s, args[2].device) : NULL;
        kw_session *session = kw_session_new(s, kw_archive_load(s, archive, *name ? name : NULL, device));
        pairs[i] = kw_hold(s, kw_list_value(KW_VALUES(names.at[i], kw_object_value(session))));
        for (int64_t k = 0; k < i && kw_ok(s); k++) kw_session_share(s, (kw_session *)pairs[k].list[1].object, session);
    }
    return kw_list_value((kw_values){pairs, names.n});
}

static kw_value read_extra(kw_scope *s, const kw_value *args) {
    return kw_string_value(kw_archive_extra(s, archive_in(s, args[0], args[1]), args[2].string, NULL));
}

/* -> (parameters, buffers, names of the inputs, keys of the outputs) */
static kw_value describe_session(kw_scope *s, const kw_value *args) {
    const kw_session *session = object_in(s, args[0], "Session");
    kw_value *inputs = session && kw_models_table(s) ? kw_alloc(s, session->model->n_inputs + 1, sizeof *inputs) : NULL;
    if (!inputs) return kw_none();
    for (int64_t i = 0; i < session->model->n_inputs; i++) inputs[i] = kw_string_value(session->model->inputs[i].name);
    kw_value keys = strings_of(s, kw_models_table(s)->signature(s, session->model)->output_keys);
    kw_value parameters = pairs_of(s, session->parameters), buffers = pairs_of(s, session->buffers);
    return kw_hold(s, kw_list_value(KW_VALUES(parameters, buffers,
                                              kw_list_value((kw_values){inputs, session->model->n_inputs}), keys)));
}

static kw_value set_threads(kw_scope *s, const kw_value *args) {
    kw_session_set_threads(s, object_in(s, args[0], "Session"), (int)args[1].i);
    return kw_none();
}

static kw_value cancel(kw_scope *s, const kw_value *args) {
    kw_session_cancel(object_in(s, args[0], "Session"));
    return kw_none();
}

static kw_value reset(kw_scope *s, const kw_value *args) {
    kw_session_reset(s, object_in(s, args[0], "Session"));
    return kw_none();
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
    {"load_sessions", "vpdbv", load_sessions, LONG},
    {"read_extra", "vps", read_extra, LONG},
    {"describe_session", "v", describe_session},
    {"set_session_threads", "vi", set_threads},
    {"cancel_session", "v", cancel},
    {"reset_session", "v", reset},
    {"run_model", "vSTb", run_model, LONG},
    {"quantize", "ssiiSTfp", quantize, LONG},
    {"read_tensors", "sb", read_tensors, LONG},
    {"write_tensors", "sST", write_tensors, LONG},
    {NULL},
};
