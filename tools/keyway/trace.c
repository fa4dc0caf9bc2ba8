/* `keyway trace`: traces an exported model on fake tensors, and prints or saves the graphs. */
#include "run/run.h"

#include <keyway/autograd.h>
#include <keyway/keyway.h>
#include <keyway/private/clock.h>
#include <keyway/private/models.h>
#include <keyway/shapes.h>
#include <keyway/tracing.h>
#include <stdio.h>

/* What a model's graph takes. The caller's inputs have no memory. */
typedef struct arguments {
    kw_tensor **tensors;
    const char **names;
    int64_t n;
} arguments;

static void add_state(arguments *args, kw_dict state) {
    for (int64_t i = 0; i < state.n; i++) {
        args->names[args->n] = state.at[i].name;
        args->tensors[args->n++] = state.at[i].tensor;
    }
}

static arguments arguments_of(kw_scope *s, const kw_model *model) {
    int64_t n = kw_graph_inputs(model->graph).n;
    arguments args = {.tensors = kw_alloc(s, n, sizeof *args.tensors)};
    args.names = kw_alloc(s, n, sizeof *args.names);
    kw_device meta = kw_parse_device(s, "meta");
    if (!kw_ok(s)) return args;
    add_state(&args, model->parameters);
    add_state(&args, model->buffers);
    add_state(&args, model->constants);
    for (const kw_input *input = model->inputs; input < model->inputs + model->n_inputs; input++) {
        if (input->is_integer) continue;
        args.names[args.n] = input->name;
        args.tensors[args.n++] = kw_tensor_new(s, meta, input->dtype, input->sizes, NULL);
    }
    return args;
}

typedef struct placed_model {
    const kw_model *model;
    const kw_graph *graph; /* For the device that is traced for. */
} placed_model;

/* An integer input keeps the value that it had in the sample. */
static kw_values run_graph(kw_scope *s, kw_tensors tensors, void *data) {
    const placed_model *placed = data;
    int64_t n = kw_graph_inputs(placed->model->graph).n, n_state = n - placed->model->n_inputs;
    kw_value *values = kw_alloc(s, n, sizeof *values);
    for (int64_t i = 0, next = 0; values && i < n; i++) {
        const kw_input *input = i < n_state ? NULL : &placed->model->inputs[i - n_state];
        values[i] = input && input->is_integer ? kw_int(input->number) : kw_tensor_value(tensors.at[next++]);
    }
    return kw_graph_run(s, placed->graph, (kw_values){values, n});
}

static kw_values run_functionalized_graph(kw_scope *s, kw_tensors inputs, void *placed) {
    return kw_functionalize(s, (kw_procedure){run_graph, placed}, inputs, KW_REPLAY_VIEWS);
}

typedef struct traced {
    const kw_graph *forward;
    const kw_graph *backward; /* NULL unless it was asked for. */
} traced;

static kw_names operators_to_decompose(kw_scope *s, const invocation *line) {
    kw_names words = option_list(s, line, "decompose");
    const char **names = kw_alloc(s, words.n, sizeof *names);
    kw_names list = {names, 0};
    for (int64_t i = 0; i < words.n && kw_ok(s); i++) {
        const kw_op *op = find_operator(s, words.at[i]);
        if (op) names[list.n++] = kw_op_name(op);
    }
    return list;
}

static traced trace_model(kw_scope *s, const invocation *line, const kw_model *model, kw_device device) {
    arguments args = arguments_of(s, model);
    kw_tensors inputs = {args.tensors, args.n};
    kw_trace_options options = {sizeof options, true, device, operators_to_decompose(s, line), {args.names, args.n}};
    placed_model placed = {model, kw_graph_to_device(s, model->graph, device)};
    kw_procedure f = {run_graph, &placed};
    if (!option_given(line, "backward")) {
        if (option_given(line, "functional")) f.call = run_functionalized_graph;
        return (traced){kw_make_fx(s, f, inputs, &options)};
    }
    for (int64_t i = 0; i < model->parameters.n; i++) {
        kw_tensor *parameter = model->parameters.at[i].tensor;
        if (kw_is_inexact(parameter->dtype)) kw_set_requires_grad(s, parameter, true);
    }
    const kw_aot *pair = kw_aot_new(s, f, inputs, &options);
    return pair ? (traced){pair->forward, pair->backward} : (traced){0};
}

static void print_graph(kw_scope *s, const invocation *line, const kw_graph *graph, const char *title) {
    if (option_given(line, "dot")) {
        fputs(kw_graph_dot(s, graph, title), stdout);
    } else {
        printf("# %s\n%s", title, kw_graph_text(s, graph));
    }
}

/* Where the graphs are saved, or NULL. */
typedef struct destinations {
    const char *forward, *backward;
} destinations;

static destinations destinations_of(kw_scope *s, const invocation *line) {
    destinations to = {option_text(line, "output", NULL)};
    if (!to.forward) return to;
    const char *suffix = strrchr(to.forward, '.');
    bool is_pt2 = suffix && strcmp(suffix, ".pt2") == 0;
    if (!KW_CHECK(s, is_pt2 || !option_given(line, "dot"), "--output saves a .pt2 file; for Graphviz, use --dot >%s",
                  to.forward))
        blame_usage(s);
    int stem = (int)(is_pt2 ? (size_t)(suffix - to.forward) : strlen(to.forward));
    if (option_given(line, "backward")) to.backward = kw_format(s, "%.*s_backward.pt2", stem, to.forward);
    check_destination(s, line, to.forward, NULL);
    check_destination(s, line, to.backward, NULL);
    return to;
}

static void save_graphs(kw_scope *s, destinations to, const kw_model *model, traced graphs) {
    kw_graph_save(s, to.forward, graphs.forward,
                  &(kw_graph_state){model->parameters, model->buffers, model->constants});
    if (to.backward) kw_graph_save(s, to.backward, graphs.backward, NULL);
}

/* Zeros of the sample's sizes. */
static kw_dict sample_inputs(kw_scope *s, const kw_model *model) {
    kw_named_tensor *inputs = kw_alloc(s, model->n_inputs, sizeof *inputs);
    for (int64_t i = 0; inputs && i < model->n_inputs; i++) {
        const kw_input *input = &model->inputs[i];
        kw_tensor *t = kw_tensor_new(s, kw_host_device(), input->dtype, input->sizes, NULL);
        inputs[i] = (kw_named_tensor){input->name, kw_fill_(s, t, kw_int(input->is_integer ? input->number : 0))};
    }
    return (kw_dict){inputs, inputs ? model->n_inputs : 0};
}

static void print_plan(kw_scope *s, const invocation *line, kw_device device) {
    static const char *const others[] = {"functional", "backward", "decompose", "dot", "output", "time"};
    for (int i = 0; i < KW_COUNT(others); i++) {
        (void)KW_CHECK(s, !option_given(line, others[i]), "--optimized does not go with --%s", others[i]);
    }
    blame_usage(s);
    kw_set_inference_mode(s, true);
    apply_autocast_option(s, line, device);
    const kw_model *model = kw_model_load(s, line->operands.at[0], device);
    if (!model) return;
    kw_model_run(s, model,
                 option_given(line, "input") ? read_inputs(s, option_values(s, line, "input"))
                                             : sample_inputs(s, model));
    if (!option_given(line, "input")) kw_error_context(s, "on inputs of zeros (--input gives others)");
    if (kw_models_table(s)) fputs(kw_models_table(s)->plan_text(s, model), stdout);
}

static void run(kw_scope *s, const invocation *line) {
    const char *device_name = option_text(line, "device", NULL);
    kw_device device = kw_resolve_device(s, device_name ? kw_parse_device(s, device_name) : KW_NO_DEVICE);
    blame_usage(s);
    if (option_given(line, "optimized")) return print_plan(s, line, device);
    (void)KW_CHECK(s, !option_given(line, "input") && !option_given(line, "autocast"),
                   "--input and --autocast go only with --optimized");
    blame_usage(s);
    destinations to = destinations_of(s, line);
    kw_set_mmap(s, !to.forward); /* Only saving reads the weights. */
    const kw_model *model = kw_model_load(s, line->operands.at[0], kw_host_device());
    if (!model) return;
    double start = milliseconds();
    traced graphs = trace_model(s, line, model, device);
    double time = milliseconds() - start;
    if (!kw_ok(s)) return;

    if (to.forward) save_graphs(s, to, model, graphs);
    if (option_given(line, "time")) {
        int64_t n_backward = graphs.backward ? kw_graph_node_count(graphs.backward) : 0;
        printf("Traced %" PRId64 " forward and %" PRId64 " backward calls in %.3f ms.\n",
               kw_graph_node_count(graphs.forward), n_backward, time);
    } else if (!to.forward || option_given(line, "dot")) {
        print_graph(s, line, graphs.forward, "forward");
        if (graphs.backward) print_graph(s, line, graphs.backward, "backward");
    }
}

static const option_row options[] = {
    {"functional", NULL, "Remove every write, but for the last one to each buffer or input"},
    {"backward", NULL, "Trace the gradients of the parameters too; this implies --functional"},
    {"decompose", "OP,...", "Replace these operators by their decompositions"},
    {"device", "DEVICE", "The device to trace for, which need not be present"},
    {"dot", NULL, "Print Graphviz instead of text"},
    {"optimized", NULL, "Run the model once, and print the compiler's plan: the kernels that a run really calls"},
    {"input", "[NAME=]FILE", "For --optimized, inputs as for `run`, in place of zeros"},
    {"autocast", "DTYPE", "For --optimized, mixed precision: bf16 or fp16"},
    {"output", "FILE", "Save the graph and the weights as a .pt2 file instead of printing"},
    {"time", NULL, "Print how long the tracing took instead of the graphs"},
};

COMMAND(.name = "trace", .operands = "MODEL.pt2", .summary = "Show or save the calls that a model makes",
        .details =
            "The inputs have the sizes, and integers the values, of the export's sample. Only --optimized computes.\n"
            "With --backward, the forward graph also returns what the backward one needs, and --output m.pt2\n"
            "writes the backward graph to m_backward.pt2.",
        OPTIONS(options), .run = run);
