/* Offers the services that compile and run graphs and models. program.h says how the parts fit. */
#include "model/model.h"
#include "plan/plan.h"
#include "quantize/flow.h"

#include <keyway/private/fixed_scales.h>
#include <keyway/private/interrupts.h>
#include <keyway/private/rehearsal.h>
#include <keyway/private/services.h>

static void init(kw_scope *s) {
    static const kw_compiler_service compiler = {sizeof compiler, program_new, program_run, program_text,
                                                 observe_subgraphs};
    static const kw_models_service models = {sizeof models, model_new,    session_new,     session_run,
                                             session_reset, set_optimize, give_up_weights, model_plan_text,
                                             signature_of,  session_share};
    static const kw_quantize_service quantize = {sizeof quantize, prepare_model,  convert_graph,
                                                 fuse_graph,      describe_graph, quantize_file};
    static const kw_fixed_scales_service fixed_scales = {sizeof fixed_scales, quantize_with_fixed_scales};
    static const kw_fusing_service fusing = {sizeof fusing, plan_and_run};
    compiler_keys = (struct compiler_keys){
        kw_find_key(s, "Meta"),     kw_find_key(s, "Autograd"),         kw_find_key(s, "ADInplaceOrView"),
        kw_find_key(s, "Autocast"), kw_find_slot(s, META_WATCHER_SLOT), kw_find_slot(s, INTERRUPT_SLOT)};
    init_programs(s);
    define_run_operator(s);
    define_pass_operators(s);
    kw_provide(s, "compiler", &compiler);
    kw_provide(s, "fixed_scales", &fixed_scales);
    kw_provide(s, "fusing", &fusing);
    kw_provide(s, "models", &models);
    kw_provide(s, "quantize", &quantize);
}

KW_PLUGIN(.name = "compiler", .init = init);
