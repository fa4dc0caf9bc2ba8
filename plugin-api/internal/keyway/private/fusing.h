/* Lets eager code that makes several passes over large tensors run as one plan of the compiler's: its elementwise steps
 * are fused, what nothing reads is left out, and its temporaries share memory. */
#pragma once

#include <keyway/runtime.h>
#include <keyway/tensor.h>

/* Computes `outputs` from `inputs`, by operators alone. It is run on stand-ins, so it must have no other effect. */
typedef void kw_fusible(kw_scope *s, const kw_value *inputs, kw_value *outputs, void *data);

typedef struct kw_fusing {
    kw_fusible *function;
    void *data;
    kw_values inputs;
    kw_value *outputs;
    int64_t n_outputs;
    bool skips_checks; /* The inputs are known to be valid, so a step that only checks them is left out too. */
} kw_fusing;

typedef struct kw_fusing_service {
    size_t struct_size;
    bool (*run)(kw_scope *s, const kw_fusing *job);
} kw_fusing_service;

KW_SERVICE(fusing, "compiler")

/* On fewer elements, planning costs more than it saves. */
static inline bool repays_fusing(int64_t numel) {
    return numel >= 1 << 17;
}

/* False, with nothing done, where the caller must run the function itself: if a layer must see the calls, if they
 * depend on values, or if they fail. */
static inline bool run_fused(kw_scope *s, const kw_fusing *job) {
    kw_scope attempt = kw_scope_within(s);
    const kw_fusing_service *fusing = kw_fusing_table(&attempt);
    kw_error_clear(&attempt);
    kw_scope_close(&attempt);
    return fusing && kw_ok(s) && fusing->run(s, job);
}
