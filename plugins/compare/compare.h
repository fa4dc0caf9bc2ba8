/* Finds the first call, or graph that a backend has compiled, whose results on a device are not a reference device's.
 * Each is repeated there on the same inputs, so errors do not add up along a model.
 *
 *     plugin.c    watches the calls
 *     suspect.c   repeats one, and compares
 *     shrink.c    makes it smaller while it still differs
 *     report.c    writes it as a case for `keyway replay` */
#pragma once

#include <keyway/graph.h>
#include <keyway/plugin.h>

/* Calls, with their inputs on the host. A reference counts the inputs, and then the results of each step, as a case's
 * do. The arguments hold no tensor themselves. */
typedef struct suspect {
    kw_device device, reference;
    bool is_compiled;
    kw_tensors inputs;
    const kw_node *steps;
    int64_t n_steps;
    kw_values outputs;
} suspect;

/* suspect.c */

/* `blank` gives the devices. They copy the tensors, so they come before the device runs. */
suspect suspect_of_call(kw_scope *s, suspect blank, const kw_call *c, kw_tensors *originals);
suspect suspect_of_graph(kw_scope *s, suspect blank, const kw_graph *graph, kw_values inputs, kw_tensors *originals);

/* The number of its values. */
int64_t value_count(const suspect *t);

/* Its outputs on a device, followed by its inputs as it leaves them. */
kw_values run_suspect(kw_scope *s, const suspect *t, kw_device device, bool compiles);

/* How the outputs and inputs that the device gave differ from the reference's, or NULL. Also NULL if the reference
 * cannot run the suspect. */
const char *difference_from(kw_scope *s, const suspect *t, kw_values got);

/* The same for a new run on the device. */
const char *difference_of(kw_scope *s, const suspect *t);

/* shrink.c */

suspect shrunk(kw_scope *s, suspect t);

/* report.c. Fails the scope with all that is known. */

void report_difference(kw_scope *s, const suspect *t, const char *difference, const char *path);
