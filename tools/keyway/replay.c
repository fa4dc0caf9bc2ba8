/* keyway replay: runs cases, and replies to each. */
#include "cases/case.h"
#include "command.h"

typedef struct replay_setup {
    kw_device device;
    kw_names under;
} replay_setup;

static json_t *answer(kw_scope *s, json_t *request, const void *data) {
    const replay_setup *setup = data;
    return replay_case(s, request, setup->device, setup->under);
}

static void replay(kw_scope *s, const invocation *line) {
    replay_setup setup = {.under = option_list(s, line, "under")};
    for (int64_t i = 0; i < setup.under.n; i++) choose_name(s, "layer", setup.under.at[i], layer_names(s));
    setup.device = option_device(s, line, "device");
    answer_lines(s, line->operands.at[0], answer, &setup);
}

static const option_row options[] = {
    {"device", "D", "Make the inputs on this device"},
    {"under", "LAYER,...", "Run the steps through these layers, outermost first"},
};

COMMAND(.name = "replay", .operands = "FILE|-", .summary = "Run cases, a JSON object a line, and reply to each",
        .details = "A case that fails gets a reply too, so the exit status is 0 once every line is answered.",
        OPTIONS(options), .run = replay);
