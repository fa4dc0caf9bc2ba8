/* A kernel for `empty`, whose generic rule would cost more than the work. */
#include "cpu.h"

/* Remembered, as a call into the library shows in the cost of `empty`. */
static kw_device host_device(void) {
    static _Atomic kw_key known;
    kw_key key = known;
    if (__builtin_expect(!key, 0)) known = key = kw_host_device().key;
    return (kw_device){key, 0};
}

/* empty(size, dtype, layout, device, pin_memory, memory_format) */
static void empty(kw_call *c) {
    if (kw_arg_bool(c, 4) || kw_arg_given(c, 5)) return kw_decline(c);
    kw_device device = __builtin_expect(kw_arg_given(c, 3), 0) ? kw_arg_device(c, 3) : host_device();
    kw_dtype dtype = kw_arg_given(c, 1) ? kw_arg_dtype(c, 1) : kw_default_dtype();
    kw_return(c, kw_tensor_new(kw_call_scope(c), device, dtype, kw_arg_ints(c, 0), NULL));
}

CPU_KERNELS({"aten::empty.memory_format", empty});
