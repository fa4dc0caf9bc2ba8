/* What libkeyway exports for Keyway's own plugins and tools alone. These headers are not installed, and may change in
 * any release: loader/symbols.map.in lists each function, and ties it to the exact version. */
#pragma once

#include <keyway/call.h>

/* Stands in for kernels. It may run `kernel`, once or not at all. */
typedef struct kw_interceptor {
    void (*hop)(kw_call *c, kw_kernel kernel, struct kw_interceptor *self);
} kw_interceptor;

/* kw_redispatch, with every later hop of this call going through the interceptor. */
KW_API void kw_redispatch_through(kw_call *c, kw_interceptor *interceptor);

/* For a layer that can stand aside: whether the call goes next to a backend's kernel that `takes` its key. */
KW_API bool kw_backend_takes_key(const kw_call *c);

/* The keys that these arguments give a call, before the thread's sets apply. */
KW_API kw_keyset kw_argument_keys(kw_scope *s, const kw_op *op, const kw_value *args);

/* Whether `t` has more than one owner. For a garbage collector, which holds one reference itself. */
KW_API bool kw_tensor_is_shared(const kw_tensor *t);

/* The configuration that was read, or NULL; and the directories that were searched for plugins. */
KW_API const char *kw_config_path(void);
KW_API kw_names kw_plugin_dirs(void);

/* What is amiss in the process without being an error, such as two OpenMP runtimes. */
KW_API kw_names kw_warnings(kw_scope *s);

/* The name that takes the fewest edits to reach from `word`, whatever the letter case. "" if there is none. */
KW_API const char *kw_nearest_name(const char *word, kw_names names);

/* An object that keeps the storage's present memory valid, even if the storage grows or is released. The scope
 * owns a reference. NULL on failure. */
KW_API kw_object *kw_storage_keep(kw_scope *s, kw_storage *storage);

/* Just past the last element of a tensor that has any, in bytes from the start of its storage. */
KW_API size_t kw_byte_end(const kw_tensor *t);

/* A guard: replaces the thread's include and exclude sets, whole. */
KW_API void kw_set_thread_keys(kw_scope *s, kw_keyset included, kw_keyset excluded);

/* For ADInplaceOrView: sets what kw_tensor_base gives. */
KW_API void kw_tensor_set_base(kw_tensor *t, const kw_tensor *base);

/* Whether any kw_observe is in force. */
KW_API bool kw_is_observed(void);

/* It changes whenever an operator gains or loses a kernel, so that what was worked out from the tables can be dropped.
 */
KW_API uint64_t kw_tables_version(void);
