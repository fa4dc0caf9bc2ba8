/* Whole jobs under mpirun, on this machine. */
#include <keyway/formats.h>
#include <support.h>

TestSuite(jobs, .init = start_runtime, .fini = close_scope);

enum { TIMED_OUT = 124 };

#define RANK BUILD_DIR "/tests/plugins/mpi/rank"
#define DIGITS SOURCE_DIR "/tools/examples/digits"

/* Open MPI's settings: run as any user, on more ranks than cores, through shared memory alone. It leaks,
 * from libraries that it unloads before a sanitizer could name them. */
static shell_result mpirun(int ranks, const char *command) {
    return shell("OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 "
                 "OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_plm_rsh_agent=false OMP_NUM_THREADS=1 TMPDIR=%s "
                 "LSAN_OPTIONS=detect_leaks=0 timeout 100 mpirun --oversubscribe -n %d %s",
                 scratch_path(""), ranks, command);
}

Test(jobs, collectives_give_the_right_values_and_gradients) {
    shell_result job = mpirun(2, RANK " check");
    cr_expect_eq(job.status, 0, "%s", job.output);
    EXPECT_TEXT(job.output, "all is well");
}

Test(jobs, long_tensors_go_in_several_messages) {
    shell_result job = mpirun(4, RANK " check mpi.message_bytes=32");
    cr_expect_eq(job.status, 0, "%s", job.output);
}

Test(jobs, a_rank_that_dies_or_fails_ends_the_job) {
    const char *commands[] = {RANK " die", RANK " fail"};
    for (int i = 0; i < KW_COUNT(commands); i++) {
        shell_result job = mpirun(2, commands[i]);
        cr_expect(job.status != 0 && job.status != TIMED_OUT, "%s: %d", commands[i], job.status);
        EXPECT_TEXT(job.output, "exited");
    }
}

Test(jobs, a_rank_that_leaves_early_is_an_error_after_the_timeout) {
    shell_result job = mpirun(2, RANK " leave mpi.timeout=1");
    cr_expect(job.status != 0 && job.status != TIMED_OUT);
    EXPECT_TEXT(job.output, "has waited 1 s for the others");
}

Test(jobs, calls_that_mpi_forbids_are_errors) {
    shell_result job = mpirun(1, RANK " misuse");
    cr_expect_eq(job.status, 0, "%s", job.output);
    EXPECT_TEXT(job.output, "only the thread that started MPI", "already finalized");
}

static kw_dict train_on(int ranks) {
    const char *weights = scratch_path(kw_format(s, "%d.safetensors", ranks));
    shell_result job = mpirun(ranks, kw_format(s,
                                               BUILD_DIR "/tools/examples/data_parallel " DIGITS "/model.pt2 " DIGITS
                                                         "/train.safetensors %s",
                                               weights));
    cr_assert_eq(job.status, 0, "%s", job.output);
    EXPECT_TEXT(job.output, "step 100: loss 0.");
    return kw_read_tensors(s, weights);
}

Test(jobs, two_and_four_ranks_reach_the_weights_of_one) {
    kw_dict alone = train_on(1);
    cr_assert_eq(alone.n, 4);
    for (int ranks = 2; ranks <= 4; ranks *= 2) {
        kw_dict together = train_on(ranks);
        for (int64_t i = 0; i < alone.n; i++)
            EXPECT_TENSOR(kw_dict_get(s, together, alone.at[i].name), alone.at[i].tensor, 1e-5);
    }
}
