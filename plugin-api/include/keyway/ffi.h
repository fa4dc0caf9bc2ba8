/* For other languages: calls that take and give only pointers and numbers, so that a binding declares no struct. With
 * them go kw_start, kw_error_message, kw_archive_open, kw_archive_load, kw_session_new, kw_to_host, kw_repr and their
 * like.
 *
 * The library also exports these, which the other headers define inline: kw_ok, kw_data, kw_size, kw_sizes, kw_strides,
 * kw_is_contiguous, kw_dtype_name, kw_dtype_size, kw_none, kw_bool, kw_int, kw_float, kw_as_float, kw_tensor_value and
 * kw_ints_value. */
#pragma once

#include <keyway/formats.h>

/* kw_scope_open and kw_scope_close, for a scope on the heap. NULL if there is no memory. */
KW_API kw_scope *kw_scope_new(void);
KW_API void kw_scope_free(kw_scope *s);

/* kw_tensor_from, with a dtype such as "float32". */
KW_API kw_tensor *kw_tensor_of(kw_scope *s, const void *data, const char *dtype, const int64_t *sizes, int64_t dim);

KW_API int64_t kw_tensor_dim(const kw_tensor *t);
KW_API const char *kw_tensor_dtype(const kw_tensor *t);

/* One tensor of a file. `name` is NULL for a file's only one. */
KW_API kw_tensor *kw_read_tensor(kw_scope *s, const char *path, const char *name);

/* kw_session_run. `names` may be NULL. Returns the number of outputs, and stores as many as there is room for. */
KW_API int64_t kw_session_call(kw_scope *s, kw_session *session, const char *const *names, kw_tensor *const *inputs,
                               int64_t n_inputs, kw_tensor **outputs, int64_t room);

/* An argument for kw_call_operator, which the scope owns. `type` is as a schema writes it, and says what `data` points
 * to:
 *
 *     Tensor                         the tensor itself      None                nothing
 *     int, bool                      an int64_t             float               a double
 *     int[], float[], Tensor[]       `n` of those           str                 text
 *     ScalarType, Layout, MemoryFormat, Device              text, such as "float32" or "cuda:1" */
KW_API const kw_value *kw_argument(kw_scope *s, const char *type, const void *data, int64_t n);

/* kw_invoke of an operator such as "aten::add.Tensor". Returns the number of results, with lists flattened, and stores
 * as many as there is room for. A number is a 0-dim tensor, and anything else that is no tensor is NULL. */
KW_API int64_t kw_call_operator(kw_scope *s, const char *name, const kw_value *const *args, int64_t n_args,
                                kw_tensor **results, int64_t room);
