/* The checks of a device's runtime. Only that of late errors uses a kernel, so a fault here is the runtime's. */
#include "conform.h"

#include <keyway/plugin.h>
#include <pthread.h>
#include <string.h>

/* Enough queued copying that a read which does not wait for it comes too soon. */
enum { BIG = 4 << 20, N_RELAYS = 8 };

static kw_storage *noise(kw_scope *s, size_t bytes, uint64_t seed) {
    kw_storage *host = kw_storage_new(s, kw_host_device(), bytes);
    for (size_t i = 0; i < bytes && host; i++) ((uint8_t *)host->memory)[i] = (uint8_t)next_bits(&seed);
    return host;
}

static kw_storage *copy_to(kw_scope *s, kw_device device, const kw_storage *from) {
    if (!kw_ok(s)) return NULL;
    kw_storage *to = kw_storage_new(s, device, from->bytes);
    kw_storage_copy(s, to, 0, from, 0, from->bytes);
    return to;
}

static void expect_bytes(kw_scope *s, const kw_storage *storage, const kw_storage *want, const char *when) {
    const kw_storage *got = copy_to(s, kw_host_device(), storage);
    if (!kw_ok(s)) return;
    const uint8_t *a = got->memory, *b = want->memory;
    size_t i = 0;
    while (i < want->bytes && a[i] == b[i]) i++;
    KW_CHECK(s, i == want->bytes, "%s, byte %zu of %zu is %d and not %d", when, i, want->bytes, a[i], b[i]);
}

static void check_allocation(kw_scope *s, kw_device device) {
    static const size_t sizes[] = {1, 3, 511, 513, 4097, (1 << 20) + 1, 1, 513};
    kw_storage *wanted[KW_COUNT(sizes)], *blocks[KW_COUNT(sizes)];
    for (int64_t i = 0; i < KW_COUNT(sizes); i++) {
        wanted[i] = noise(s, sizes[i], i);
        blocks[i] = copy_to(s, device, wanted[i]);
    }
    for (int64_t i = 0; i < KW_COUNT(sizes); i++) expect_bytes(s, blocks[i], wanted[i], "with several blocks in use");
    kw_storage_grow(s, blocks[2], BIG);
    expect_bytes(s, blocks[2], wanted[2], "after a block has grown");
}

static void check_out_of_memory(kw_scope *s, kw_device device) {
    kw_storage_new(s, device, (size_t)1 << 60);
    KW_CHECK(s, false, "a request for 2^60 bytes has succeeded");
    if (kw_error_kind(s) == KW_OUT_OF_MEMORY) kw_error_clear(s);
    kw_error_context(s, "a full device must fail with KW_OUT_OF_MEMORY");
    check_allocation(s, device);
}

/* The bytes around each copy are checked too. */
static void check_offsets(kw_scope *s, kw_device to, kw_device from) {
    static const size_t copies[][3] = {{0, 0, 300}, {1, 0, 1}, {0, 3, 7}, {5, 2, 64}, {17, 33, 255}, {299, 299, 1}};
    for (int64_t i = 0; i < KW_COUNT(copies); i++) {
        size_t to_offset = copies[i][0], from_offset = copies[i][1], bytes = copies[i][2];
        kw_storage *want = noise(s, 300, 2 * i), *data = noise(s, 300, 2 * i + 1);
        kw_storage *target = copy_to(s, to, want), *source = copy_to(s, from, data);
        kw_storage_copy(s, target, to_offset, source, from_offset, bytes);
        kw_storage_copy(s, want, to_offset, data, from_offset, bytes);
        const char *source_text = kw_format(s, "offset %zu of %s", from_offset, kw_device_text(s, from));
        expect_bytes(s, target, want,
                     kw_format(s, "after copying %zu bytes from %s to offset %zu of %s", bytes, source_text, to_offset,
                               kw_device_text(s, to)));
    }
}

static void check_copies(kw_scope *s, kw_device device) {
    check_offsets(s, device, kw_host_device());
    check_offsets(s, kw_host_device(), device);
    check_offsets(s, device, device);
}

static void check_devices(kw_scope *s, kw_device device) {
    for (kw_device other = {device.key, 0}; other.index < kw_device_count(device.key); other.index++) {
        check_offsets(s, other, device);
        check_offsets(s, device, other);
    }
}

/* Queues a chain of copies on a new current stream, and returns the storage that `data` will end up in. */
static kw_storage *queue_relay(kw_scope *s, kw_device device, kw_storage *data) {
    kw_storage *stale = noise(s, BIG, 0), *chain[N_RELAYS];
    for (int i = 0; i < N_RELAYS; i++) chain[i] = copy_to(s, device, i == 0 ? data : stale);
    kw_set_current_stream(s, kw_stream_new(s, device));
    for (int i = 1; i < N_RELAYS; i++) kw_storage_copy(s, chain[i], 0, chain[i - 1], 0, BIG);
    return chain[N_RELAYS - 1];
}

static void check_streams(kw_scope *s, kw_device device) {
    kw_storage *data = noise(s, BIG, 1), *end = queue_relay(s, device, data);
    expect_bytes(s, end, data, "when read on the stream that wrote it");
    end = queue_relay(s, device, data);
    kw_stream_synchronize(s, kw_current_stream(s, device));
    kw_set_current_stream(s, kw_default_stream(s, device));
    expect_bytes(s, end, data, "after its stream was synchronized");
}

static void check_events(kw_scope *s, kw_device device) {
    kw_storage *data = noise(s, BIG, 2), *end = queue_relay(s, device, data);
    const kw_stream *reader = kw_default_stream(s, device);
    kw_stream_wait(s, reader, kw_event_record(s, kw_current_stream(s, device)));
    kw_set_current_stream(s, reader);
    expect_bytes(s, end, data, "on a stream that was told to wait for an event");

    end = queue_relay(s, device, data);
    kw_event *written = kw_event_record(s, kw_current_stream(s, device));
    kw_event_synchronize(s, written);
    KW_CHECK(s, kw_event_query(s, written), "an event that was waited for is not reached");
    kw_set_current_stream(s, reader);
    expect_bytes(s, end, data, "after the host has waited for an event");
}

static void check_timing(kw_scope *s, kw_device device) {
    kw_storage *a = copy_to(s, device, noise(s, BIG, 3)), *b = kw_storage_new(s, device, BIG);
    kw_event *start = kw_event_record(s, kw_current_stream(s, device));
    for (int i = 0; i < N_RELAYS; i++) kw_storage_copy(s, b, 0, a, 0, BIG);
    double time = kw_event_elapsed(s, start, kw_event_record(s, kw_current_stream(s, device)));
    KW_CHECK(s, time > 0 && time < 6e4, "copying %d MiB is said to take %g ms", N_RELAYS * BIG >> 20, time);
}

static kw_storage *pinned_noise(kw_scope *s, kw_device device, uint64_t seed) {
    kw_tensor *bytes = kw_tensor_on(s, noise(s, BIG, seed), KW_UINT8, KW_INTS(BIG), NULL, 0);
    return kw_to_pinned(s, bytes, device)->storage;
}

static void check_pinned(kw_scope *s, kw_device device) {
    kw_storage *source = pinned_noise(s, device, 4), *target = pinned_noise(s, device, 5);
    kw_storage *staged = kw_storage_new(s, device, BIG);
    kw_storage_copy_async(s, staged, 0, source, 0, BIG);
    kw_storage_copy_async(s, target, 0, staged, 0, BIG);
    kw_synchronize(s, device);
    expect_bytes(s, target, source, "after asynchronous copies through pinned memory");
}

typedef struct thread_job {
    pthread_t thread;
    kw_device device;
    char error[512];
} thread_job;

static void *copy_on_thread(void *data) {
    thread_job *job = data;
    kw_scope scope = kw_scope_open();
    kw_set_current_stream(&scope, kw_stream_new(&scope, job->device));
    for (int i = 0; i < N_RELAYS; i++) check_copies(&scope, job->device);
    snprintf(job->error, sizeof job->error, "%s", kw_error_message(&scope));
    kw_scope_close(&scope);
    return NULL;
}

static void check_threads(kw_scope *s, kw_device device) {
    thread_job jobs[4];
    int n = 0;
    for (; n < KW_COUNT(jobs); n++) {
        jobs[n].device = device;
        if (!KW_CHECK(s, pthread_create(&jobs[n].thread, NULL, copy_on_thread, &jobs[n]) == 0, "no thread")) break;
    }
    for (int i = 0; i < n; i++) {
        pthread_join(jobs[i].thread, NULL);
        KW_CHECK(s, !*jobs[i].error, "with %d threads: %s", n, jobs[i].error);
    }
}

static void check_late_errors(kw_scope *s, kw_device device) {
    kw_tensor *input = kw_tensor_new(s, device, KW_FLOAT32, KW_INTS(10), NULL);
    kw_tensor *index = kw_tensor_new(s, device, KW_INT64, KW_INTS(1), NULL);
    kw_copy_(s, index, kw_tensor_from(s, &(int64_t){15}, KW_INT64, KW_INTS(1)));
    if (!kw_ok(s)) return;
    kw_gather(s, input, 0, index);
    kw_synchronize(s, device);
    bool is_reported = !kw_ok(s);
    kw_error_clear(s);
    KW_CHECK(s, is_reported, "gathering index 15 of 10 elements is not reported by the next synchronize");
}

static const char *lacks_devices(kw_device device) {
    return kw_device_count(device.key) > 1 ? NULL : "there is one device";
}

static const char *lacks_streams(kw_device device) {
    return kw_backend_of(device.key)->open_stream ? NULL : "the backend has no streams";
}

static const char *lacks_timing(kw_device device) {
    return kw_backend_of(device.key)->elapsed ? NULL : "the backend does not time events";
}

static const char *lacks_gather_dtypes(kw_device device) {
    uint64_t dtypes = kw_backend_of(device.key)->dtypes ?: UINT64_MAX;
    return holds_dtype(dtypes, KW_INT64) && holds_dtype(dtypes, KW_FLOAT32) ? NULL : "it needs int64 and float32";
}

const runtime_check runtime_checks[] = {
    {"runtime::allocation", check_allocation},
    {"runtime::out_of_memory", check_out_of_memory},
    {"runtime::copies", check_copies},
    {"runtime::devices", check_devices, lacks_devices},
    {"runtime::streams", check_streams, lacks_streams},
    {"runtime::events", check_events, lacks_streams},
    {"runtime::timing", check_timing, lacks_timing},
    {"runtime::pinned_memory", check_pinned},
    {"runtime::threads", check_threads},
    {"runtime::late_errors", check_late_errors, lacks_gather_dtypes},
    {"runtime::compile", check_compiler, lacks_compiler},
    {"runtime::collectives", check_collectives, lacks_collectives},
    {"runtime::exit"},
};
const int64_t n_runtime_checks = KW_COUNT(runtime_checks);
