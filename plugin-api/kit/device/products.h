/* Matrix products for a backend that has a kernel for aten::mm, and none for prim::matmul. */
#pragma once

#include <keyway/call.h>

/* A kernel for the operators tagged `product` or `added_product`, other than mm itself. */
void multiply_by_mm(kw_call *c);
