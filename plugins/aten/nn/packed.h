/* A packed sequence has, for each time in turn, a row for each sequence that is that long. The longest come first. */
#pragma once

#include <keyway/tensor.h>

/* Lengths or batch sizes. There must be some, each from 1 to `most`, and none above the one before. */
kw_ints aten_descending(kw_scope *s, kw_tensor *counts, const char *name, int64_t most);
