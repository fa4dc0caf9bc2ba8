/* The exported functions that pass a call on to a plugin. */
#include <keyway/private/services.h>

/* The call's result, or `otherwise` once the scope has failed. */
#define FORWARD(service, otherwise, function, ...)                                                                     \
    (kw_##service##_table(s) ? kw_##service##_table(s)->function(s, __VA_ARGS__) : (otherwise))

kw_tensors kw_trainable(kw_scope *s, kw_dict parameters) {
    return FORWARD(training, (kw_tensors){0}, trainable, parameters);
}

kw_dict kw_state_dict(kw_scope *s, const kw_session *session) {
    return FORWARD(training, (kw_dict){0}, state_dict, session);
}

void kw_load_state_dict(kw_scope *s, kw_dict state, kw_dict saved) {
    FORWARD(training, (void)0, load_state_dict, state, saved);
}

kw_optimizer *kw_sgd_new(kw_scope *s, kw_tensors parameters, const kw_sgd_options *given) {
    return FORWARD(training, NULL, sgd_new, parameters, given);
}

kw_optimizer *kw_adamw_new(kw_scope *s, kw_tensors parameters, const kw_adamw_options *given) {
    return FORWARD(training, NULL, adamw_new, parameters, given);
}

void kw_optimizer_set_lr(kw_scope *s, kw_optimizer *optimizer, double lr) {
    FORWARD(training, (void)0, set_lr, optimizer, lr);
}

void kw_optimizer_step(kw_scope *s, kw_optimizer *optimizer) {
    FORWARD(training, (void)0, step, optimizer);
}

void kw_set_mmap(kw_scope *s, bool on) {
    FORWARD(mapping, (void)0, set_mmap, on);
}

kw_program *kw_compile(kw_scope *s, const kw_graph *graph, int64_t n_weights) {
    return FORWARD(compiler, NULL, compile, graph, n_weights);
}

kw_values kw_program_run(kw_scope *s, kw_program *program, kw_values inputs) {
    return FORWARD(compiler, (kw_values){0}, run, program, inputs);
}
