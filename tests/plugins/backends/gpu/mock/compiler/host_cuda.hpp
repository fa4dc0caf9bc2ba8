/* What the kernels' CUDA text needs to build for the host. A block's threads are fibers, which take turns at each
 * barrier and shuffle. The mock of NVRTC puts this before a program. */
#include <cmath>
#include <cstring>
#include <utility>

using std::isfinite, std::isinf, std::isnan, std::signbit;

/* The kernels declare these themselves, as NVRTC has no headers. */
#define int8_t cuda_int8_t
#define int16_t cuda_int16_t
#define int32_t cuda_int32_t
#define int64_t cuda_int64_t
#define uint64_t cuda_uint64_t
#undef INFINITY

#define __global__
#define __launch_bounds__(size)
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __noinline__ __attribute__((noinline))
#define __popc __builtin_popcount

template <typename To, typename From> static To same_bits(From x) {
    To y;
    std::memcpy(&y, &x, sizeof y);
    return y;
}

#define __int_as_float same_bits<float, int>
#define __uint_as_float same_bits<float, unsigned>
#define __float_as_uint same_bits<unsigned, float>
#define __longlong_as_double same_bits<double, long long>

template <typename A, typename B> static auto min(A a, B b) {
    return b < a ? b : a + decltype(a + b)();
}

template <typename A, typename B> static auto max(A a, B b) {
    return b > a ? b : a + decltype(a + b)();
}

static struct { unsigned x; } blockIdx, threadIdx;

/* The driver's, which has the fibers. */
static struct host_runtime { void (*wait)(bool for_warp_alone); } const *runtime;

static void __syncthreads() {
    unsigned own = threadIdx.x;
    runtime->wait(false);
    threadIdx.x = own;
}

template <typename T> static T __shfl_xor_sync(unsigned, T x, int gap) {
    static T offered[1024];
    unsigned own = threadIdx.x;
    offered[own] = x;
    runtime->wait(true);
    x = offered[own ^ gap];
    runtime->wait(true);
    threadIdx.x = own;
    return x;
}

template <typename... Parameters> static void call_with(void (*kernel)(Parameters...), void **arguments) {
    [&]<size_t... at>(std::index_sequence<at...>) {
        kernel(*static_cast<Parameters *>(arguments[at])...);
    }
    (std::index_sequence_for<Parameters...>());
}

/* The mock ends a program with this. */
#define RUN_THREAD_OF(kernel)                                                                                          \
    extern "C" void run_thread(const host_runtime *given, unsigned block, unsigned thread, void **arguments) {         \
        runtime = given;                                                                                               \
        blockIdx.x = block;                                                                                            \
        threadIdx.x = thread;                                                                                          \
        call_with(kernel, arguments);                                                                                  \
    }
