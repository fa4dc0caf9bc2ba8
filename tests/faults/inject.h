/* Makes chosen allocations or device callbacks fail, and counts the memory that the process holds. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum fault_kind { NO_FAULT, HEAP_FAULT, DEVICE_FAULT } fault_kind;

enum { MAX_POINTS = 1 << 20 };

/* A point is one chance to fail. They are numbered from 0, in the order that a run comes to them. */
typedef struct fault_plan {
    fault_kind kind;
    int64_t first, last; /* The points that fail. */
    int64_t n_seen;
    bool *is_new_place; /* Unless NULL, it learns of each point whether it is the first with its innermost callers. */
    bool prints_stack;  /* Of the first that fails. */
    bool failed_in_libzip, failed_in_dlopen, failed_in_json_parser;
} fault_plan;

/* For the calling thread. NULL ends it. */
void follow_plan(fault_plan *plan);

/* Called at each point. */
bool fault_strikes(fault_kind kind);

/* Bytes that have been allocated and not freed, by any library. */
int64_t live_bytes(void);
