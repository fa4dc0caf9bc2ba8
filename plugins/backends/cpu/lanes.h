/* A lane is the elements of a tensor along one dimension, at one position in the others. */
#pragma once

#include "walk.h"

typedef struct cpu_lane {
    char *at;
    int64_t stride; /* In bytes. */
    int64_t n;
    kw_dtype dtype;
} cpu_lane;

/* Works on the lanes that several tensors have at one position. Like any task, it runs on any thread. */
typedef void cpu_lane_task(const void *context, const cpu_lane *lanes, void *scratch);

/* The same for a panel: `width` lanes side by side, whose elements are adjacent from lane to lane. */
typedef void cpu_panel_task(const void *context, const cpu_lane *first_lanes, int64_t width, void *scratch);

/* Runs `task` at each position. It reads the first tensor and fills the others, which have its sizes but may be
 * shorter along `dim`. */
void cpu_for_each_lane(kw_scope *s, kw_tensors tensors, int64_t dim, size_t scratch_bytes, cpu_lane_task *task,
                       const void *context);

/* The same by panels of up to `most` lanes. It does nothing, and gives false, unless the lanes lie so, or are
 * so short that it rearranges them. */
bool cpu_for_each_panel(kw_scope *s, kw_tensors tensors, int64_t dim, int64_t most, size_t scratch_bytes_a_lane,
                        cpu_panel_task *task, const void *context);

/* `most` is a multiple of this, and so are the lanes that scratch memory is given for. */
enum { CPU_PANEL_STEP = 32 };
