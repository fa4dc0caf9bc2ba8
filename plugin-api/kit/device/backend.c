/* The one call that gives a backend the whole kit. */
#include "devices.h"
#include "fallback.h"
#include "hooks.h"
#include "narrow.h"

#include <string.h>

#define POLICY_NAMES KW_NAMES("allow", "warn", "error")

fallback_policy general_fallback_policy(kw_scope *s) {
    return (fallback_policy)kw_setting_choice(s, "runtime", "fallback", POLICY_NAMES, FALLBACK_ALLOW);
}

static const fallback_policy *read_policy(kw_scope *s, const char *section) {
    static const fallback_policy policies[] = {FALLBACK_ALLOW, FALLBACK_WARN, FALLBACK_ERROR};
    return &policies[kw_setting_choice(s, section, "fallback", POLICY_NAMES, general_fallback_policy(s))];
}

static const struct kw_device_hooks *hooks_for(kw_scope *s, const kw_backend *backend) {
    bool opts_in = kw_setting_choice(s, backend->name, "narrow", KW_NAMES("false", "true"), false);
    uint64_t dtypes = narrowable_dtypes(backend);
    struct kw_device_hooks *hooks = lasting_memory(s, sizeof *hooks);
    if (!hooks) return NULL;
    *hooks = (struct kw_device_hooks){lend_from_cache, dtypes, opts_in ? dtypes : 0, prepare_narrowed_storage,
                                      run_narrowed_kernel};
    return hooks;
}

kw_key kw_add_backend(kw_scope *s, const kw_backend *given) {
    kw_backend backend = {0};
    size_t size = given->struct_size ?: sizeof backend;
    memcpy(&backend, given, size < sizeof backend ? size : sizeof backend);
    if (!KW_CHECK(s, backend.name, "a backend must have a name")) return 0;
    backend.struct_size = sizeof backend;
    backend.internal_hooks = hooks_for(s, &backend);
    const fallback_policy *policy = read_policy(s, backend.name);
    kw_setting(s, backend.name, "cache", NULL); /* Asking makes it valid. */
    kw_key key = kw_claim_backend(s, &backend);
    kw_register(s,
                &(kw_kernel_spec){sizeof(kw_kernel_spec), .key = key, .data = policy, .choose = choose_with_fallback});
    return key;
}
