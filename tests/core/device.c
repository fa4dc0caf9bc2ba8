#include "fixture.h"

#include <sys/wait.h>
#include <unistd.h>

TestSuite(device, .init = start_fixture, .fini = close_scope);

Test(device, names_read_and_print) {
    static const char *const rows[][2] = {
        {"CPU", "cpu"}, {"duo", "duo"}, {"Duo:1", "duo:1"}, {"privateuse2:0", "solo:0"}, {"hip:7", "hip:7"}};
    for (int i = 0; i < KW_COUNT(rows); i++)
        cr_expect_str_eq(kw_device_text(s, kw_parse_device(s, rows[i][0])), rows[i][1]);
    kw_parse_device(s, "dou:0");
    EXPECT_ERROR(KW_INVALID, "the nearest is \"duo\"");
    kw_parse_device(s, "duo:-1");
    EXPECT_ERROR(KW_INVALID, "bad index");
}

Test(device, one_that_cannot_hold_a_tensor_says_why) {
    on_device("duo:2");
    EXPECT_ERROR(KW_INVALID, "no device duo:2", "has 2");
    on_device("hip");
    EXPECT_ERROR(KW_UNSUPPORTED, "no loaded plugin serves the key HIP");
    kw_tensor_new(s, kw_parse_device(s, "solo"), KW_INT64, KW_INTS(1), NULL);
    EXPECT_ERROR(KW_UNSUPPORTED, "solo:0 does not hold int64");
    kw_tensor_new(s, kw_parse_device(s, "solo"), KW_FLOAT32, KW_INTS(1 << 20), NULL);
    EXPECT_ERROR(KW_OUT_OF_MEMORY, "4194304 bytes on solo:0");
}

Test(device, the_current_one_is_a_guard) {
    kw_set_current_device(s, kw_parse_device(s, "duo:1"));
    cr_expect(on_device("duo")->device.index == 1 && on_device("solo")->device.index == 0);
    kw_scope_reset(s);
    cr_expect_eq(on_device("duo")->device.index, 0);
}

Test(device, bytes_cross_backends_and_survive_growth) {
    kw_tensor *host = VECTOR(1, 2);
    kw_storage *first = on_device("duo")->storage;
    kw_storage *second = on_device("solo")->storage;
    kw_storage_copy(s, first, 0, host->storage, 0, 8);
    kw_storage_grow(s, first, 4096);
    kw_storage_copy(s, second, 0, first, 4, 4);
    kw_storage_grow(s, host->storage, 4096);
    kw_storage_copy(s, host->storage, 0, second, 0, 4);
    const float *values = kw_data(host);
    cr_expect(values[0] == 2 && values[1] == 2 && first->bytes == 4096 && live_allocations == 2);
    kw_storage_copy(s, second, 6, first, 0, 4);
    EXPECT_ERROR(KW_INVALID, "do not fit a storage of 8");
}

static int32_t count_after_running_out(kw_scope *scope) {
    static int n_asked;
    if (n_asked++ == 0) kw_fail(scope, KW_OUT_OF_MEMORY, "no room for the driver");
    return 1;
}

Test(device, a_driver_that_ran_out_of_memory_is_started_again) {
    kw_backend backend = heap_backend("slow", NULL);
    backend.count = count_after_running_out;
    kw_claim_backend(s, &backend);
    on_device("slow");
    EXPECT_ERROR(KW_OUT_OF_MEMORY, "to start the device slow:0");
    cr_expect_eq(on_device("slow")->numel, 2);
}

Test(device, the_child_of_a_fork_leaves_a_lost_driver_alone) {
    kw_backend backend = *kw_backend_of(on_device("duo")->device.key);
    backend.name = "fragile";
    backend.lost_in_fork = true;
    kw_claim_backend(s, &backend);
    kw_tensor *inherited = on_device("fragile");
    pid_t child = fork();
    if (child == 0) {
        kw_drop(s, inherited);
        on_device("fragile");
        _exit(live_allocations != 2 || error_differs(KW_DEVICE_ERROR, KW_NAMES("cannot survive a fork")));
    }
    int status = -1;
    waitpid(child, &status, 0);
    cr_expect_eq(status, 0);
}
