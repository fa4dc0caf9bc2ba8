/* The loops of prim::map in float32, over arrays of bfloat16. Converting costs as much as the simpler expressions
 * do, so it is done in registers. */
#define LOOPS CPU_VARIANT(cpu_bfloat16_loops)
#include "float32_kind.h"

#define ELEMENT uint16_t
#define NARROW kw_float_to_bfloat16
#define LEADING(x) ((uint16_t)(kw_float_to_bits(x) >> 16))
#define TRAILING(x) (kw_float_to_bits(x) & 0xffff)
#define WIDEN(leading, trailing) kw_bits_to_float((uint32_t)(leading) << 16 | (trailing))

#include "loops.h"
