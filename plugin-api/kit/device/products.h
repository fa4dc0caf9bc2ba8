/* Matrix products for a backend that has a kernel for aten::mm, and none for prim::matmul. */
#pragma once

#include <keyway/call.h>

/* A kernel for addmm, bmm and baddbmm. */
void multiply_by_mm(kw_call *c);
