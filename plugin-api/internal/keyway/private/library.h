/* What libkeyway exports for Keyway's own plugins and tools alone. These headers are not installed, and may change in
 * any release: loader/symbols.map.in lists each function, and ties it to the exact version. */
#pragma once

#include <keyway/call.h>

/* Runs the body with `i` at each set bit of `mask`, lowest first. */
#define FOR_EACH_BIT(i, mask)                                                                                          \
    for (uint64_t i##_left = (mask), (i); i##_left && ((i) = __builtin_ctzll(i##_left), 1); i##_left &= i##_left - 1)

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

/* Converts one argument as kw_bind does. */
KW_API void kw_fit_argument(kw_scope *s, const kw_op *op, int position, kw_value *v);

/* Gives the scope a value from kw_value_own. None if that fails, and then the value is released. */
KW_API kw_value kw_give(kw_scope *s, kw_value owned);

/* kw_storage_copy or kw_storage_copy_async for an operator, whose write the layers have counted. */
KW_API void kw_storage_transfer(kw_scope *s, kw_storage *to, size_t to_offset, const kw_storage *from,
                                size_t from_offset, size_t bytes, bool is_async);

/* Whether `t` has more than one owner. For a garbage collector, which holds one reference itself. */
KW_API bool kw_tensor_is_shared(const kw_tensor *t);

/* For the same: `on_last` is called once, on any thread, when the caller's reference has become the only one. False,
 * with nothing done, if it already is. A process has one such function. */
KW_API bool kw_tensor_watch(kw_tensor *t, void (*on_last)(kw_tensor *t));

/* A flag of PyTorch's `.data`, and of its views. Autograd counts their writes apart from the others. */
enum { KW_IS_DATA = 1 << 30 };

/* For languages whose blocks need not nest: what the scope's guards have changed stays when it closes. The scope owns
 * the result, NULL on failure, and kw_revert is a guard that undoes those changes alone. */
KW_API kw_object *kw_detach_guards(kw_scope *s);
KW_API void kw_revert(kw_scope *s, const kw_object *changes);

/* The configuration that was read, or NULL; and the directories that were searched for plugins. */
KW_API const char *kw_config_path(void);
KW_API kw_names kw_plugin_dirs(void);

/* Whether the environment asks for every hop to be printed. */
KW_API bool kw_shows_dispatch(void);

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

/* Whether a kernel is registered for this one operator, at the key or at the same key of every backend. */
KW_API bool kw_has_kernel(const kw_op *op, kw_key key);

/* kw_dispatch for a caller that has run the shape rule before. kw_allocate_results then gives `allocated`. */
KW_API void kw_dispatch_into(kw_scope *s, const kw_op *op, kw_values args, kw_values allocated, kw_value *results);

/* kw_dispatch that visits only the layers among `allowed`. The calls that its kernels make are not affected. */
KW_API void kw_dispatch_within(kw_scope *s, const kw_op *op, kw_keyset allowed, kw_values args, kw_value *results);

/* Fails if a kernel or hook has given None for a tensor that the operator's callers will read. */
KW_API void kw_check_results(kw_call *c);

/* It changes whenever an operator gains or loses a kernel, so that what was worked out from the tables can be dropped.
 */
KW_API uint64_t kw_tables_version(void);
