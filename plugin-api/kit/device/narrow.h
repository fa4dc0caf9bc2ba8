/* Narrowing. Above the backend a tensor stays int64 or float64, so no rule or layer knows of it. Its storage counts
 * bytes as ever but stands for another, of half the length, with the int32 or float32 numbers that the device holds. */
#pragma once

#include <keyway/plugin.h>

/* Those of int64 and float64 that a backend lacks, and whose narrow forms it has. */
uint64_t narrowable_dtypes(const kw_backend *backend);

/* The hooks. */
void prepare_narrowed_storage(kw_scope *s, kw_storage *storage, kw_dtype dtype);
void run_narrowed_kernel(kw_call *c, kw_kernel kernel);

bool is_narrowed(kw_scope *s, const kw_storage *storage);

/* kw_storage_copy, where at least one side is narrowed. */
void copy_narrowed(kw_scope *s, kw_storage *to, size_t to_offset, const kw_storage *from, size_t from_offset,
                   size_t bytes);

/* For the kernel that a primitive declines to: gives the call the arguments that it had before they were narrowed. */
void restore_wide_arguments(kw_call *c);
