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

/* Runs `task` at each position. It reads the first tensor and fills the others, which have its sizes, or 1 along
 * `dim`. */
void cpu_for_each_lane(kw_scope *s, kw_tensors tensors, int64_t dim, size_t scratch_bytes, cpu_lane_task *task,
                       const void *context);
