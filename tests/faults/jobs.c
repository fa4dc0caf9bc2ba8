#include "jobs.h"

#include <dlfcn.h>
#include <keyway/autograd.h>
#include <keyway/formats.h>
#include <keyway/func.h>
#include <keyway/inspect.h>
#include <keyway/stream.h>
#include <keyway/text.h>
#include <keyway/tracing.h>
#include <keyway/training.h>
#include <keyway/usage.h>

#define DIGITS SOURCE_DIR "/tools/examples/digits/"

static kw_model *model;
static kw_tensor *images;

/* The CPU keeps no blocks, and starts no threads: OpenMP ends the process if it cannot allocate. */
static void start_runtime(kw_scope *s) {
    kw_start(s, &(kw_start_options){sizeof(kw_start_options), .config = SOURCE_DIR "/tests/faults/keyway.conf",
                                    .settings = KW_NAMES("cpu.cache_mib=0", "runtime.threads=1", "lazy.device=cpu"),
                                    .plugins = (const kw_plugin *const[]){&flaky_plugin, NULL}});
}

void empty_caches(kw_scope *s) {
    const struct {
        size_t struct_size;
        int64_t n_compiled, n_runs;
        void (*empty_cache)(kw_scope *s);
    } *lazy = kw_service(s, "lazy", sizeof *lazy, "lazy");
    if (lazy) lazy->empty_cache(s);
    kw_empty_cache(s, kw_parse_device(s, "flaky:0"));
    kw_empty_cache(s, kw_parse_device(s, "flaky:1"));
}

static double total(kw_scope *s, kw_tensor *t) {
    return kw_as_float(kw_item(s, kw_sum(s, t)));
}

static kw_tensor *sample(kw_scope *s) {
    return kw_tensor_from(s, (const float[]){1, -2, 3, 0.5F, 4, -1}, KW_FLOAT32, KW_INTS(2, 3));
}

static void load_openmp(kw_scope *s) {
    (void)s;
    dlopen("libgomp.so.1", RTLD_NOW);
}

/* A plugin that was skipped for want of memory would change the result. */
static double start(kw_scope *s) {
    static bool has_started;
    if (!has_started) start_runtime(s);
    has_started = kw_ok(s);
    const kw_plugin_info *const *plugins;
    int64_t n = kw_plugins(s, &plugins);
    for (int64_t i = 0; i < n; i++) KW_CHECK(s, !plugins[i]->refusal, "a plugin is refused: %s", plugins[i]->refusal);
    return (double)n + total(s, kw_add_(s, sample(s), kw_scalar(s, 1)));
}

static double load_plugin(kw_scope *s) {
    kw_load_plugin(s, BUILD_DIR "/tests/faults/late.so");
    return total(s, kw_to_device(s, sample(s), kw_parse_device(s, "acme"), KW_FLOAT32));
}

static kw_tensor *read_images(kw_scope *s) {
    return kw_dict_get(s, kw_read_tensors(s, DIGITS "samples.safetensors"), "images");
}

void prepare_model(kw_scope *s) {
    start_runtime(s);
    model = kw_model_load(s, DIGITS "model.pt2", KW_NO_DEVICE);
    images = read_images(s);
}

static kw_tensor *scores(kw_scope *s, kw_session *session, kw_tensor *input) {
    return kw_dict_get(s, kw_session_run(s, session, KW_DICT({"images", input})), "output_0");
}

static double load_and_run_on(kw_scope *s, const char *device) {
    kw_session *session = kw_session_new(s, kw_model_load(s, DIGITS "model.pt2", kw_parse_device(s, device)));
    return total(s, scores(s, session, read_images(s)));
}

static double load_model(kw_scope *s) {
    return load_and_run_on(s, "cpu");
}

static double run_model(kw_scope *s) {
    return total(s, scores(s, kw_session_new(s, model), images));
}

/* The first run compiles it, the second packs its weights, and the third uses them. */
static double compile_model(kw_scope *s) {
    kw_session *session = kw_session_new(s, kw_model_load(s, DIGITS "model.pt2", KW_NO_DEVICE));
    double sum = 0;
    for (int i = 0; i < 3; i++) sum += total(s, scores(s, session, images));
    return sum;
}

static double train(kw_scope *s) {
    kw_tensor *w = kw_set_requires_grad(s, sample(s), true);
    kw_adamw_options options = kw_adamw_defaults(0.5);
    kw_optimizer *optimizer = kw_adamw_new(s, KW_TENSORS(w), &options);
    kw_tensor *hidden = kw_tanh(s, kw_linear(s, sample(s), w));
    kw_tensor *logits = kw_clone(s, hidden);
    kw_relu_(s, kw_select(s, logits, 0, 1));
    kw_backward(s, kw_cross_entropy_loss(s, logits, kw_tensor_from(s, (int64_t[]){1, 0}, KW_INT64, KW_INTS(2))));
    kw_optimizer_step(s, optimizer);
    return total(s, w);
}

/* A `.grad` that has history refers to its own leaf, until it is cleared. */
static double differentiate_twice(kw_scope *s) {
    kw_tensor *x = kw_set_requires_grad(s, sample(s), true);
    kw_tensor *loss = kw_sum(s, kw_mul(s, x, kw_sin(s, x)));
    kw_scope pass = kw_scope_within(s);
    kw_backward_ex(&pass, KW_TENSORS(loss), KW_TENSORS(x),
                   &(kw_backward_options){sizeof(kw_backward_options), .create_graph = true});
    kw_tensor *slope = kw_sum(&pass, kw_tensor_grad(&pass, x) ?: x);
    double curvature = total(&pass, kw_output(&pass, kw_gradients(&pass, KW_TENSORS(slope), KW_TENSORS(x), NULL), 0));
    kw_scope_close(&pass);
    kw_scope clearing = kw_scope_open();
    kw_set_tensor_grad(&clearing, x, NULL);
    kw_scope_close(&clearing);
    return curvature;
}

static kw_tensors squash(kw_scope *s, kw_tensors inputs, void *data) {
    (void)data;
    kw_tensor *y = kw_clone(s, kw_exp(s, inputs.at[0]));
    kw_mul_(s, kw_narrow(s, y, -1, 0, 2), kw_scalar(s, 3));
    return kw_outputs(s, KW_TENSORS(kw_sum(s, kw_sigmoid(s, y))));
}

static kw_values squash_values(kw_scope *s, kw_tensors inputs, void *data) {
    kw_tensor *y = kw_output(s, squash(s, inputs, data), 0);
    kw_value held = kw_hold(s, kw_list_value(KW_VALUES(kw_tensor_value(y))));
    return (kw_values){held.list, held.n};
}

static kw_tensor *first(kw_values values) {
    return values.n > 0 ? values.at[0].tensor : kw_placeholder();
}

static double trace(kw_scope *s) {
    kw_tensors inputs = KW_TENSORS(sample(s));
    kw_graph *traced = kw_jit_trace(s, (kw_procedure){squash_values}, inputs, NULL);
    kw_graph *lowered = kw_make_fx(s, (kw_procedure){kw_call_graph, traced}, inputs,
                                   &(kw_trace_options){sizeof(kw_trace_options), .fake = true});
    double length = (double)strlen(kw_graph_text(s, lowered));
    return length + total(s, first(kw_call_graph(s, inputs, lowered)));
}

static double trace_ahead_of_time(kw_scope *s) {
    kw_tensors inputs = KW_TENSORS(kw_set_requires_grad(s, sample(s), true));
    kw_aot *aot = kw_aot_new(s, (kw_procedure){squash_values}, inputs, NULL);
    kw_tensor *y = first(kw_aot_run(s, aot, inputs));
    return total(s, kw_output(s, kw_gradients(s, KW_TENSORS(y), inputs, NULL), 0));
}

static double transform(kw_scope *s) {
    kw_closure f = kw_func_vmap(s, kw_func_grad(s, (kw_closure){squash}, NULL), NULL);
    return total(s, kw_output(s, kw_apply(s, f, KW_TENSORS(sample(s))), 0));
}

static double run_on_device(kw_scope *s) {
    return load_and_run_on(s, "flaky");
}

static double use_streams(kw_scope *s) {
    kw_device device = kw_parse_device(s, "flaky:0");
    kw_tensor *pinned = kw_to_pinned(s, sample(s), device);
    kw_tensor *x = kw_tensor_new(s, device, KW_FLOAT32, kw_sizes(pinned), NULL);
    const kw_stream *usual = kw_default_stream(s, device);
    kw_event *before = kw_event_record(s, usual);
    kw_storage_copy_async(s, x->storage, 0, pinned->storage, 0, x->storage->bytes);
    kw_event *after = kw_event_record(s, usual);

    static _Thread_local const kw_stream *side; /* Each new one would have a cache of its own. */
    if (!side || !side->device.key) side = kw_stream_new(s, device);
    kw_stream_wait(s, side, after);
    kw_record_stream(s, x, side);
    kw_set_current_stream(s, side);
    double milliseconds = kw_event_elapsed(s, before, after);
    return milliseconds + total(s, kw_to_device(s, x, kw_parse_device(s, "flaky:1"), KW_FLOAT32));
}

static double tokenize(kw_scope *s) {
    static const char text[] = "ab é 11 <end>";
    const kw_tokenizer *tokenizer = kw_tokenizer_load(s, SOURCE_DIR "/tests/fuzz/tokenizers/byte_level.json");
    int64_t n_ids;
    const int64_t *ids = kw_encode(s, tokenizer, text, sizeof text - 1, KW_READ_SPECIAL_TOKENS, &n_ids);
    return (double)n_ids + (double)strlen(kw_decode(s, tokenizer, ids, n_ids, false, NULL));
}

/* A run with no memory to compile calls other operators, whose tables would count as leaks. */
static void prepare_tables(kw_scope *s) {
    prepare_model(s);
    const kw_op *const *ops;
    kw_key cpu = kw_find_key(s, "CPU"), meta = kw_find_key(s, "Meta");
    for (int64_t i = kw_ops(s, &ops) - 1; i >= 0; i--) {
        kw_table_entry(s, ops[i], cpu, cpu);
        kw_table_entry(s, ops[i], meta, meta);
    }
}

static double record_and_run(kw_scope *s) {
    kw_tensor *x = kw_to_device(s, sample(s), kw_parse_device(s, "lazy"), KW_FLOAT32);
    kw_tensor *y = kw_exp(s, kw_t(s, x));
    kw_mul_(s, kw_select(s, y, 0, 1), kw_scalar(s, 3));
    return total(s, kw_mm(s, x, y));
}

/* Its scores depend on whether the run was compiled, which rounds the activations, but its digits do not. */
static double run_narrow_model(kw_scope *s) {
    kw_session *session = kw_session_new(s, kw_model_load(s, BUILD_DIR "/tests/faults/int4.pt2", KW_NO_DEVICE));
    scores(s, session, images);
    return total(s, kw_mul(s, kw_argmax_ex(s, scores(s, session, images), kw_int(1), false), kw_arange(s, kw_int(10))));
}

const job jobs[] = {
    {"start", load_openmp, start, .registers = true},
    {"load a plugin", start_runtime, load_plugin, .registers = true},
    {"load a model", start_runtime, load_model},
    {"run a model", prepare_model, run_model},
    {"compile a model", prepare_model, compile_model},
    {"run narrow weights", prepare_tables, run_narrow_model},
    {"record lazily", prepare_tables, record_and_run},
    {"train", start_runtime, train},
    {"differentiate twice", start_runtime, differentiate_twice},
    {"trace", start_runtime, trace},
    {"trace ahead of time", start_runtime, trace_ahead_of_time},
    {"transform", start_runtime, transform},
    {"tokenize", start_runtime, tokenize},
    {"run a model on a device", start_runtime, run_on_device, .uses_device = true},
    {"use streams", start_runtime, use_streams, .uses_device = true},
};
