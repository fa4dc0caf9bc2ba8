/* PyTorch 2.14's policies, from an operator's tag: `autocast=` and one policy, or one each for CPU, CUDA and MPS. */
#include "policies.h"

#include <keyway/private/words.h>

enum { N_POLICIES = KW_AUTOCAST_DTYPE_ARGUMENT + 1 };
static policies every_mix[N_POLICIES * N_POLICIES * N_POLICIES];

const policies *policies_of(const kw_op *op) {
    static const char *const names[N_POLICIES] = {[KW_AUTOCAST_KEEP] = "keep",
                                                  [KW_AUTOCAST_LOWER] = "lower",
                                                  [KW_AUTOCAST_FLOAT32] = "float32",
                                                  [KW_AUTOCAST_PROMOTE] = "promote",
                                                  [KW_AUTOCAST_DTYPE_ARGUMENT] = "dtype"};
    const char *at = strstr(kw_op_schema(op)->tags, "autocast=");
    if (!at) return NULL;
    int mix = 0;
    at += strlen("autocast=");
    for (int i = 0; i < N_TABLES; i++) {
        int policy = word_position(at, names, N_POLICIES);
        if (policy < 0) return NULL;
        mix = mix * N_POLICIES + policy;
        if (at[strlen(names[policy])] == ',') at += strlen(names[policy]) + 1;
    }
    return &every_mix[mix];
}

static kw_key cpu, mps;

kw_autocast_preset table_of(kw_key key) {
    if (kw_key_on(cpu, key) == cpu) return KW_AUTOCAST_CPU_PRESET;
    return kw_key_on(mps, key) == mps ? KW_AUTOCAST_MPS_PRESET : KW_AUTOCAST_CUDA_PRESET;
}

void policies_init(kw_scope *s) {
    for (int i = 0; i < KW_COUNT(every_mix); i++)
        every_mix[i] = (policies){{i / N_POLICIES / N_POLICIES, i / N_POLICIES % N_POLICIES, i % N_POLICIES}};
    cpu = kw_find_key(s, "CPU");
    mps = kw_find_key(s, "MPS");
}
