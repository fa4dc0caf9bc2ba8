/* A stretch of a graph whose shapes all follow from those of its inputs. It is optimized at its first run, and bound
 * once for each set of input shapes. */
#pragma once

#include "compiled.h"
#include "workspace.h"

/* The tensors among the graph's arguments are constants. A part of one that has been optimized `is_final`. NULL on
 * failure. */
compiled *segment_new(kw_scope *s, const kw_graph *graph, workspace *w, bool is_final);
