/* What the plugin "cpu" has decided, for Keyway's other plugins that have CPU kernels. */
#pragma once

#include <keyway/runtime.h>

/* Other architectures than x86-64 have only the baseline. */
enum { CPU_BASELINE, CPU_AVX2, CPU_AVX512 };

typedef struct kw_cpu_state_service {
    size_t struct_size;
    int (*team_size)(int64_t n, int64_t grain); /* As in kw_cpu_service, but fewer while the machine is busy. */

    /* Gives the calling thread a limit of its own, or none for 0, and returns the one that it had. */
    int (*swap_thread_limit)(int threads);

    /* The best that the processor and the configuration allow, and two extensions of AVX-512. */
    int isa;
    bool has_vnni, has_bfloat16;
} kw_cpu_state_service;

KW_SERVICE(cpu_state, "cpu")
