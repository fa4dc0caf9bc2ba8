/* Runs a model through its backend's compiler where that is safe, and otherwise node by node. */
#pragma once

#include "model/model.h"

void optimizer_init(kw_scope *s);
void set_optimize(kw_scope *s, bool on);

/* What one model remembers of its runs. It is an object. */
struct optimizer *optimizer_new(kw_scope *s);

/* Stands for kw_graph_run on the model's graph. */
kw_values run_model(kw_scope *s, const model *m, kw_values args);
