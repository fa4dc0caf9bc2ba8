#include "passes.h"

optimized optimize_segment(kw_scope *s, const kw_graph *graph, const workspace *w, kw_values inputs) {
    (void)w, (void)inputs;
    return (optimized){draft_of(s, graph), KW_NO_INTS};
}

void define_pass_operators(kw_scope *s) {
    (void)s;
}
