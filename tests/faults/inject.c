#include "inject.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <string.h>
#include <unistd.h>

enum { MAX_FRAMES = 64, PLACE_FRAMES = 10 /* The first five are the injector's own. */ };

static _Thread_local fault_plan *active;

void follow_plan(fault_plan *plan) {
    void *frame;
    if (plan) backtrace(&frame, 1); /* Its first call loads a library. */
    active = plan;
}

static bool is_new_place(void) {
    static uint64_t seen[2 * MAX_POINTS];
    void *frames[PLACE_FRAMES];
    uint64_t hash = 1;
    for (int i = backtrace(frames, PLACE_FRAMES) - 1; i >= 0; i--) {
        hash = (hash + (uintptr_t)frames[i]) * UINT64_C(0x9e3779b97f4a7c15);
        hash ^= hash >> 32;
    }
    size_t at = hash % MAX_POINTS;
    while (seen[at] && seen[at] != hash) at++;
    bool is_new = !seen[at];
    seen[at] = hash;
    return is_new;
}

static void note_first_failure(fault_plan *plan) {
    void *frames[MAX_FRAMES];
    int n = backtrace(frames, MAX_FRAMES);
    if (plan->prints_stack) backtrace_symbols_fd(frames, n, STDERR_FILENO);
    for (int i = 0; i < n; i++) {
        Dl_info symbol;
        plan->failed_in_json_parser |=
            dladdr(frames[i], &symbol) && symbol.dli_sname && strcmp(symbol.dli_sname, "json_loadb") == 0;
    }
    for (int i = 0; i < n && i < PLACE_FRAMES; i++) {
        struct dl_find_object found;
        if (_dl_find_object(frames[i], &found) != 0) continue;
        plan->failed_in_libzip |= strstr(found.dlfo_link_map->l_name, "/libzip.") != NULL;
        plan->failed_in_dlopen |= strstr(found.dlfo_link_map->l_name, "/ld-linux") != NULL;
    }
}

bool fault_strikes(fault_kind kind) {
    fault_plan *plan = active;
    if (!plan || plan->kind != kind) return false;
    active = NULL;
    int64_t point = plan->n_seen++;
    if (plan->is_new_place && point < MAX_POINTS) plan->is_new_place[point] = is_new_place();
    if (point == plan->first) note_first_failure(plan);
    active = plan;
    return point >= plan->first && point <= plan->last;
}
