/* The words in which the kernels are written, in CUDA C. NVRTC has no headers, and takes every function for a device
 * function. */
typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned int uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;

#define ENTRY extern "C" __global__ __launch_bounds__(GROUP)
#define GLOBAL
#define LOCAL
#define SHARED __shared__ __align__(16)
#define OUTLINED static __noinline__
#define GROUP_ID ((int64_t)blockIdx.x)
#define LOCAL_ID ((int)threadIdx.x)
#define BARRIER() __syncthreads()
#define popcount __popc
#define WARP 32
#define SWAP_IN_WARP(x, gap) __shfl_xor_sync(~0U, x, gap)
#define INFINITY __int_as_float(0x7f800000)

/* Without it, taking the address of an argument makes every thread copy it. */
#if __CUDA_ARCH__ >= 700
#define BY_VALUE const __grid_constant__
#else
#define BY_VALUE const
#endif

#define float_from_bits(bits) __uint_as_float((uint32_t)(bits))
#define float_to_bits __float_as_uint
#define double_from_bits __longlong_as_double

#ifndef __CUDA_ARCH__ /* The tests build this for the host too. */
#define float16_to_float(bits) ((float)same_bits<_Float16, uint16_t>(bits))
#define float_to_float16 same_bits<uint16_t, _Float16>
#else
static inline float float16_to_float(uint16_t bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}

static inline uint16_t float_to_float16(float x) {
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}
#endif

#if __CUDA_ARCH__ >= 800
#define HAS_FLOAT_TO_BFLOAT16
static inline uint16_t float_to_bfloat16(float x) {
    uint16_t bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}

#define HAS_MAX_OR_NAN
static inline float max_or_nan(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
#endif
