/* Every plugin is loaded at start-up, so none may open what it needs only for its own work. */
#include "program.h"

#include <unistd.h>

TestSuite(startup, .init = open_scope, .fini = close_scope);

#define DIGITS SOURCE_DIR "/tools/examples/digits/"
#define COSTLY "lib(cuda|nvrtc|cublas|OpenCL|pocl|dnnl|openblas|mpi|python)"

/* The costly libraries that the dynamic linker looked for, whether or not they are installed. */
static const char *opened_by(const char *arguments) {
    const char *log = scratch_path("linker.log");
    shell_result run = shell("LD_DEBUG=files " KEYWAY " %s 2> %s", arguments, log);
    cr_assert_eq(run.status, 0, "%s", run.output);
    return shell("grep -oE 'file=([^ ]*/)?" COSTLY "[^ ]*' %s | sort -u", log).output;
}

Test(startup, a_model_on_the_cpu_opens_no_driver_onednn_mpi_or_python) {
    const char *opened = opened_by("run " DIGITS "model.pt2 --input " DIGITS "samples.safetensors");
    cr_expect_str_empty(opened, "%s", opened);
}

Test(startup, listing_the_devices_opens_their_drivers) {
    bool has_opencl = access(BUILD_DIR "/plugins/opencl.so", F_OK) == 0;
    if (!has_opencl) cr_skip_test("the OpenCL plugin was not built");
    EXPECT_TEXT(opened_by("devices"), "libOpenCL");
}
