/* Files that Keyway 1.0 wrote or read, in stored/. They must never be made again. */
#include "support.h"

#include <keyway/formats.h>
#include <keyway/training.h>

TestSuite(stored, .init = start_runtime, .fini = close_scope);

#define STORED SOURCE_DIR "/tests/abi/stored/"
#define DIGITS SOURCE_DIR "/tools/examples/digits/"
#define KEYWAY BUILD_DIR "/tools/keyway "

static kw_tensor *scores_of(const char *model) {
    kw_dict inputs = kw_read_tensors(s, DIGITS "samples.safetensors");
    return kw_dict_get(s, kw_model_run(s, kw_model_load(s, model, KW_NO_DEVICE), inputs), "output_0");
}

Test(stored, models_give_their_results) {
    kw_tensor *then = kw_dict_get(s, kw_read_tensors(s, STORED "quantized.safetensors"), "output_0");
    EXPECT_TENSOR(scores_of(STORED "quantized.pt2"), then, 1e-5);
    EXPECT_TENSOR(scores_of(STORED "traced.pt2"), scores_of(DIGITS "model.pt2"), 1e-5);
}

Test(stored, a_checkpoint_has_its_accuracy) {
    kw_dict test = kw_read_tensors(s, DIGITS "test.safetensors");
    kw_session *session = kw_session_new(s, kw_model_load(s, DIGITS "model.pt2", KW_NO_DEVICE));
    kw_dict saved = kw_read_tensors(s, STORED "checkpoint.safetensors");
    kw_load_state_dict(s, kw_state_dict(s, session), saved);
    EXPECT_TENSOR(kw_dict_get(s, session->parameters, saved.at->name), saved.at->tensor, 0);
    kw_tensor *digits =
        kw_dict_get(s, kw_session_run(s, session, KW_DICT({"images", kw_dict_get(s, test, "images")})), "output_1");
    cr_expect_eq(kw_item(s, kw_sum(s, kw_eq(s, digits, kw_dict_get(s, test, "labels")))).i, 288);
}

Test(stored, the_command_reads_a_configuration_a_case_and_waivers) {
    EXPECT_TEXT(shell(KEYWAY "keys --config " STORED "keyway.conf").output, "keyway.conf:3");
    cr_expect_eq(shell(KEYWAY "replay " STORED "case.jsonl | cmp - " STORED "reply.jsonl").status, 0);
    shell_result report =
        shell(KEYWAY "conform --device cpu --only 'aten::su[m],_fft_r2c' --waivers " STORED "waivers.ini");
    cr_expect_eq(report.status, 0, "%s", report.output);
    EXPECT_TEXT(report.output, "no Fourier unit", "erratum 12", "0.05");
}
