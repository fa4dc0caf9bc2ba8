/* keyway replay: runs cases, and replies to each. */
#include "cases/case.h"
#include "command.h"
#include "conform/conform.h"

#include <keyway/random.h>
#include <keyway/stream.h>
#include <stdio.h>
#include <string.h>

typedef struct replay_setup {
    kw_device device;
    kw_names under;
    bool judges; /* A program that sends cases through a pipe judges the replies itself. */
} replay_setup;

/* Work that a failed case has left on the device may fail too, and the next case would get the blame. */
static void discard_late_errors(kw_device device) {
    kw_scope scope = kw_scope_open();
    kw_synchronize(&scope, device);
    kw_scope_close(&scope);
}

static void print_verdict(const json_t *request, const json_t *reply) {
    kw_scope scope = kw_scope_open();
    compare_reply(&scope, request, reply, -1);
    fprintf(stderr, "The reply %s%s.\n",
            kw_ok(&scope) ? "is as the case expects" : "differs: ", kw_error_message(&scope));
    kw_scope_close(&scope);
}

static json_t *answer(kw_scope *s, json_t *request, const void *data) {
    const replay_setup *setup = data;
    json_t *reply = replay_case(s, request, setup->device, setup->under);
    kw_synchronize(s, setup->device);
    if (!kw_ok(s)) discard_late_errors(setup->device);
    if (kw_ok(s) && setup->judges && json_object_get(request, "expect")) print_verdict(request, reply);
    return reply;
}

static void replay(kw_scope *s, const invocation *line) {
    replay_setup setup = {.under = option_list(s, line, "under"), strcmp(line->operands.at[0], "-") != 0};
    for (int64_t i = 0; i < setup.under.n; i++) choose_name(s, "layer", setup.under.at[i], layer_names(s));
    setup.device = option_device(s, line, "device");
    kw_generator_seed(s, NULL, CASE_SEED);
    answer_lines(s, line->operands.at[0], answer, &setup);
}

static const option_row options[] = {
    {"device", "DEVICE", "Make the inputs on this device"},
    {"under", "LAYER,...", "Run the steps through these layers, outermost first"},
};

COMMAND(.name = "replay", .operands = "FILE|-", .summary = "Run cases, a JSON object a line, and reply to each",
        .details = "A case that fails gets a reply too, so the exit status is 0 once every line is answered.",
        OPTIONS(options), .run = replay);
