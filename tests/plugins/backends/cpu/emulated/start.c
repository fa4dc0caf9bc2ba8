/* Starts with the emulating plugin, which is linked in. The three choices stand for AVX-512 as Skylake has it, for
 * AVX-VNNI, and for AVX-512 with VNNI and BF16. */
#include "gemm/gemm.h"
#include "samples.h"

extern const kw_plugin kw_plugin_descriptor;

void start_cpu(int isa, int threads) {
    if (isa == CPU_AVX2 && !__builtin_cpu_supports("avx2")) cr_skip_test("this processor lacks AVX2");
    open_scope();
    kw_start(s, &(kw_start_options){sizeof(kw_start_options),
                                    .settings = KW_NAMES(isa == CPU_AVX2 ? "cpu.isa=avx2" : "cpu.isa=baseline",
                                                         kw_format(s, "runtime.threads=%d", threads)),
                                    .plugins = (const kw_plugin *const[]){&kw_plugin_descriptor, NULL}});
    cpu_has_vnni = isa != CPU_BASELINE;
    cpu_has_bfloat16 = isa == CPU_AVX512;
    EXPECT_OK();
    cr_assert_gt(cpu_team_size(INT32_MAX, 1), 1, "the linked plugin was not the one that loaded");
    cr_assert_eq(CPU_CHOOSE(cpu_tile_loops)->lanes, isa == CPU_AVX2 ? 8 : 16);
    cr_assert_eq(cpu_isa, isa == CPU_AVX2 ? CPU_AVX2 : CPU_BASELINE);
}
