/* The words in which the kernels are written, in OpenCL C 1.2. */
#if HAS_FLOAT64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

typedef char int8_t;
typedef uchar uint8_t;
typedef short int16_t;
typedef ushort uint16_t;
typedef int int32_t;
typedef uint uint32_t;
typedef long int64_t;
typedef ulong uint64_t;

#define ENTRY __kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
#define BY_VALUE const
#define GLOBAL __global
#define LOCAL __local
#define SHARED __local
#define OUTLINED static __attribute__((noinline))
#define GROUP_ID ((int64_t)get_group_id(0))

/* Work-items exchange values only through local memory. */
#define WARP 1
#define SWAP_IN_WARP(x, gap) (x)

/* PoCL defines `inline` away. Specialised programs need it to be fast; and a function that takes local memory needs it
 * to be right, as the optimiser may put the kernel's array in place of the parameter, where PoCL takes it for another. */
#undef inline
#define inline __attribute__((always_inline))

/* A group of one has nobody to wait for, and a CPU's compiler does better without the barriers. Its vectors of strided
 * elements are slower than the plain loop. */
#if GROUP == 1
#define NO_GATHERS _Pragma("clang loop vectorize(disable)")
#define LOCAL_ID 0
#define BARRIER()
#else
#define LOCAL_ID ((int)get_local_id(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#endif

#define float_from_bits(bits) as_float((uint32_t)(bits))
#define float_to_bits as_uint
#define double_from_bits as_double

/* These two are in the core language, unlike arithmetic on half. */
static inline float float16_to_float(uint16_t bits) {
    return vload_half(0, (const half *)&bits);
}

static inline uint16_t float_to_float16(float x) {
    uint16_t bits;
    vstore_half_rte(x, 0, (half *)&bits);
    return bits;
}
