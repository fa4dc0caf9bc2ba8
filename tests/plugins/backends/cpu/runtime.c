/* Threads and memory. */
#include "samples.h"
#include <glob.h>
#include <keyway/cpu.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static int64_t n_threads(void) {
    glob_t tasks;
    if (glob("/proc/self/task/*", 0, NULL, &tasks) != 0) return 0;
    int64_t n = (int64_t)tasks.gl_pathc;
    globfree(&tasks);
    return n;
}

/* Work for every kind of parallel loop, and for BLAS. */
static kw_tensor *heavy_work(void) {
    kw_tensor *x = noise(KW_FLOAT32, KW_INTS(400, 600)), *wide = kw_to(s, x, KW_FLOAT64);
    kw_tensor *results[5];
    results[0] = kw_mm(s, kw_narrow(s, x, 0, 0, 20), kw_t(s, x));
    results[1] = kw_mm(s, wide, kw_t(s, wide));
    results[2] = kw_sum(s, kw_exp(s, x));
    results[3] = kw_sum_dim_intlist(s, x, KW_INTS(0));
    results[4] = kw_softmax(s, x, 1);
    for (int i = 0; i < KW_COUNT(results); i++) results[i] = kw_flatten(s, results[i]);
    return kw_cat(s, (kw_tensors){results, KW_COUNT(results)});
}

/* More threads than there are cores compete, and some may then be let go. */
static void expect_workers(int64_t want) {
    int64_t before = n_threads();
    heavy_work();
    EXPECT_OK();
    cr_expect_eq(kw_cpu_threads(s), want + 1);
    cr_expect_leq(n_threads() - before, want);
    cr_expect_geq(n_threads() - before, want > 0);
}

Test(threads, all_kernels_share_one_pool_within_the_limit, .fini = close_scope) {
    start_cpu(BEST_ISA, 3);
    expect_workers(2);
}

Test(threads, a_limit_of_one_holds_for_blas_too, .fini = close_scope) {
    setenv("OMP_NUM_THREADS", "4", 1);
    start_cpu(BEST_ISA, 1);
    expect_workers(0);
}

Test(threads, omp_num_threads_is_the_default, .fini = close_scope) {
    setenv("OMP_NUM_THREADS", "5", 1);
    start_runtime();
    expect_workers(4);
}

static void expect_success(pid_t child) {
    int status;
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_expect(WIFEXITED(status) && WEXITSTATUS(status) == 0, "the child's status is %#x", status);
}

/* In a child, as Criterion's own threads would keep the process's affinity wide. */
Test(threads, the_affinity_bounds_the_default, .fini = close_scope) {
    unsetenv("OMP_NUM_THREADS");
    start_runtime();
    pid_t child = fork();
    if (child == 0) {
        cpu_set_t one;
        CPU_ZERO(&one);
        CPU_SET(sched_getcpu(), &one);
        sched_setaffinity(0, sizeof one, &one);
        kw_ones(s, KW_INTS(1 << 20));
        _exit(!kw_ok(s) || n_threads() != 1);
    }
    expect_success(child);
}

enum { CHILD_SECONDS = 60 };

Test(threads, a_child_and_its_parent_both_go_on_after_fork, .fini = close_scope) {
    start_cpu(BEST_ISA, 2);
    kw_tensor *ones = kw_ones(s, KW_INTS(1 << 20));
    EXPECT_NUMBERS(kw_sum(s, ones), 1 << 20);
    pid_t child = fork();
    if (child == 0) {
        alarm(CHILD_SECONDS);
        _exit(numbers_differ(kw_sum(s, kw_add(s, ones, ones)), NUMBERS(1 << 21), 0) != NULL);
    }
    expect_success(child);
    EXPECT_NUMBERS(kw_sum(s, ones), 1 << 20);
}

Test(threads, results_do_not_depend_on_their_number, .fini = close_scope) {
    enum { SHARED_BYTES = 8 << 20 };
    void *alone = mmap(NULL, SHARED_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = fork();
    start_cpu(BEST_ISA, child == 0 ? 1 : 3);
    kw_tensor *results = heavy_work();
    size_t bytes = results->numel * sizeof(double);
    if (child == 0) {
        memcpy(alone, kw_data(results), bytes);
        close_scope();
        _exit(0);
    }
    expect_success(child);
    cr_expect_eq(memcmp(alone, kw_data(results), bytes), 0);
}

Test(memory, is_aligned, .init = start_runtime, .fini = close_scope) {
    for (int64_t bytes = 129; bytes < 20 << 20; bytes *= 7) {
        cr_expect_eq((uintptr_t)kw_data(blank(KW_UINT8, KW_INTS(bytes))) % 64, 0, "%" PRId64 " bytes", bytes);
    }
}

Test(memory, too_much_is_an_error_with_the_size, .init = start_runtime, .fini = close_scope) {
    blank(KW_UINT8, KW_INTS((int64_t)1 << 60));
    EXPECT_ERROR(KW_OUT_OF_MEMORY, "1152921504606846976");
}

static void return_input(kw_call *c) {
    kw_return(c, kw_arg_tensor(c, 0));
}

Test(kernels, another_plugins_kernel_outranks_the_cpus_unasked, .init = start_runtime, .fini = close_scope) {
    kw_registration *added = kw_register_kernel(s, "aten::flip", kw_host_device().key, return_input);
    EXPECT_NUMBERS(kw_flip(s, VECTOR(1, 2), KW_INTS(0)), 1, 2);
    kw_unregister(added);
    EXPECT_NUMBERS(kw_flip(s, VECTOR(1, 2), KW_INTS(0)), 2, 1);
}
