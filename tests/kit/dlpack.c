#include "support.h"

#include <dlpack/dlpack.h>
#include <keyway/dlpack.h>

TestSuite(dlpack, .init = start_runtime, .fini = close_scope);

static float numbers[] = {0, 1, 2, 3, 4, 5};
static int deletions;

static void count_deletion(DLManagedTensor *managed) {
    (void)managed;
    deletions++;
}

/* `numbers` as another library would offer them. */
static DLManagedTensor foreign(kw_ints sizes, const int64_t *strides) {
    DLTensor described = {numbers, {kDLCPU}, (int)sizes.n, {kDLFloat, 32, 1}, (int64_t *)sizes.at, (int64_t *)strides};
    return (DLManagedTensor){described, NULL, count_deletion};
}

Test(dlpack, every_dtype_has_its_code_and_comes_back_on_the_same_memory) {
    static const struct {
        kw_dtype dtype;
        uint8_t code, bits;
    } rows[] = {
        {KW_BOOL, 6, 8},     {KW_UINT8, 1, 8},    {KW_INT8, 0, 8},       {KW_INT16, 0, 16},
        {KW_INT32, 0, 32},   {KW_INT64, 0, 64},   {KW_FLOAT16, 2, 16},   {KW_BFLOAT16, 4, 16},
        {KW_FLOAT32, 2, 32}, {KW_FLOAT64, 2, 64}, {KW_COMPLEX64, 5, 64}, {KW_COMPLEX128, 5, 128},
    };
    for (int64_t i = 0; i < KW_COUNT(rows); i++) {
        kw_tensor *t = kw_tensor_new(s, kw_host_device(), rows[i].dtype, KW_INTS(3), NULL);
        DLManagedTensor *managed = kw_to_dlpack(s, t);
        EXPECT_OK();
        DLDataType type = managed->dl_tensor.dtype;
        cr_expect(type.code == rows[i].code && type.bits == rows[i].bits, "%s", kw_dtype_name(t->dtype));
        kw_tensor *back = kw_from_dlpack(s, managed);
        cr_expect(back->dtype == t->dtype && kw_data(back) == kw_data(t), "%s", kw_dtype_name(t->dtype));
    }
}

Test(dlpack, an_export_keeps_strides_and_offset) {
    kw_tensor *view = kw_tensor_view(s, VECTOR(0, 1, 2, 3, 4, 5), KW_FLOAT32, KW_INTS(2, 2), (int64_t[]){1, 3}, 1);
    kw_tensor *back = kw_from_dlpack(s, kw_to_dlpack(s, view));
    cr_expect_str_eq(kw_ints_text(s, kw_strides(back)), "[1, 3]");
    EXPECT_NUMBERS(back, 1, 4, 2, 5);
}

Test(dlpack, an_export_outlives_growth_and_release) {
    kw_ints lengths = KW_INTS(2, 1000, 1000000);
    for (int64_t i = 0; i < lengths.n; i++) {
        int64_t n = lengths.at[i];
        kw_scope maker = kw_scope_within(s);
        kw_tensor *t = kw_tensor_new(&maker, kw_host_device(), KW_INT64, KW_INTS(n), NULL);
        for (int64_t j = 0; j < n; j++) ((int64_t *)kw_data(t))[j] = 42;
        DLManagedTensor *managed = kw_to_dlpack(&maker, t);
        kw_storage_grow(&maker, t->storage, 100 * t->storage->bytes);
        kw_scope_close(&maker);
        kw_tensor *later = kw_tensor_new(s, kw_host_device(), KW_INT64, KW_INTS(n), NULL);
        EXPECT_OK();
        const int64_t *kept = managed->dl_tensor.data;
        cr_expect(kept != kw_data(later) && kept[0] == 42 && kept[n - 1] == 42, "%" PRId64 " elements", n);
        managed->deleter(managed);
    }
}

Test(dlpack, an_import_is_deleted_once_its_last_view_is_gone) {
    DLManagedTensor managed = foreign(KW_INTS(2, 2), NULL);
    managed.dl_tensor.byte_offset = sizeof(float);
    kw_scope user = kw_scope_within(s);
    kw_tensor *t = kw_from_dlpack(&user, &managed);
    kw_tensor *view = kw_retain(kw_tensor_view(&user, t, KW_FLOAT32, KW_INTS(4), NULL, 0));
    kw_scope_close(&user);
    cr_expect_eq(kw_data(view), &numbers[1]);
    cr_expect_eq(deletions, 0);
    kw_release(view);
    cr_expect_eq(deletions, 1);
}

Test(dlpack, an_empty_import_needs_no_data_and_an_unused_stride_may_be_negative) {
    DLManagedTensor empty = foreign(KW_INTS(0, 3), NULL), row = foreign(KW_INTS(1, 2), (int64_t[]){-3, 1});
    empty.dl_tensor.data = NULL;
    cr_expect_eq(kw_from_dlpack(s, &empty)->numel, 0);
    EXPECT_NUMBERS(kw_from_dlpack(s, &row), 0, 1);
    EXPECT_OK();
    kw_scope_reset(s);
    cr_expect_eq(deletions, 2);
}

static void expect_refused(DLManagedTensor managed, kw_status kind, const char *words) {
    kw_from_dlpack(s, &managed);
    EXPECT_ERROR(kind, words);
    kw_scope_reset(s);
    cr_expect_eq(deletions, 0, "%s: it must stay the caller's", words);
}

Test(dlpack, imports_that_cannot_be_shared_are_refused) {
    expect_refused(foreign(KW_INTS(2), (int64_t[]){-1}), KW_INVALID, "strides [-1]");
    expect_refused(foreign(KW_INTS(-2), NULL), KW_INVALID, "negative size -2");
    expect_refused(foreign(KW_INTS(3), (int64_t[]){INT64_MAX}), KW_INVALID, "larger than any memory");
    const DLManagedTensor good = foreign(KW_INTS(2), NULL);
    DLManagedTensor on_gpu = good, handles = good, vectors = good, unaligned = good, absent = good;
    on_gpu.dl_tensor.device.device_type = kDLROCM;
    expect_refused(on_gpu, KW_UNSUPPORTED, "device type 10");
    handles.dl_tensor.dtype.code = kDLOpaqueHandle;
    expect_refused(handles, KW_UNSUPPORTED, "code 3 with 32 bits");
    vectors.dl_tensor.dtype.lanes = 4;
    expect_refused(vectors, KW_UNSUPPORTED, "4 lanes");
    unaligned.dl_tensor.byte_offset = 1;
    expect_refused(unaligned, KW_INVALID, "not aligned for float32");
    absent.dl_tensor.data = NULL;
    expect_refused(absent, KW_INVALID, "no data");
}

Test(dlpack, exports_that_would_mislead_are_refused) {
    kw_to_dlpack(s, kw__conj(s, TENSOR(KW_COMPLEX64, KW_INTS(1), 1, 2)));
    EXPECT_ERROR(KW_INVALID, "Conjugate", "resolve_conj");
    kw_to_dlpack(s, kw__neg_view(s, VECTOR(1)));
    EXPECT_ERROR(KW_INVALID, "Negative", "resolve_neg");
    kw_to_dlpack(s, kw_tensor_new(s, kw_parse_device(s, "meta"), KW_FLOAT32, KW_INTS(2), NULL));
    EXPECT_ERROR(KW_UNSUPPORTED, "meta");
    kw_device host = kw_host_device();
    kw_to_dlpack(s, kw_tensor_shell(s, &(kw_shell){sizeof(kw_shell), host.key, host, KW_FLOAT32, KW_SPARSE_COO}));
    EXPECT_ERROR(KW_INVALID, "sparse_coo", "to_dense");
}
