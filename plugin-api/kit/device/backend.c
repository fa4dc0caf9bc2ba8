/* The one call that gives a backend the whole kit. */
#include "devices.h"
#include "fallback.h"
#include "narrow.h"
#include <keyway/private/device_hooks.h>

#include <string.h>

#define POLICY_NAMES KW_NAMES("allow", "warn", "error")

fallback_policy general_fallback_policy(kw_scope *s) {
    return (fallback_policy)kw_setting_choice(s, "runtime", "fallback", POLICY_NAMES, FALLBACK_ALLOW);
}

static const fallback_policy *read_policy(kw_scope *s, const char *section) {
    static const fallback_policy policies[] = {FALLBACK_ALLOW, FALLBACK_WARN, FALLBACK_ERROR};
    return &policies[kw_setting_choice(s, section, "fallback", POLICY_NAMES, general_fallback_policy(s))];
}

#define HOOKS(narrowable, narrowed)                                                                                    \
    { lend_from_cache, narrowable, narrowed, prepare_narrowed_storage, run_narrowed_kernel }

/* They depend only on which wide dtypes a backend lacks, and on whether it narrows those. */
static const struct kw_device_hooks *hooks_for(kw_scope *s, const kw_backend *backend) {
    enum { INTS = 1 << KW_INT64, FLOATS = 1 << KW_FLOAT64, BOTH = INTS | FLOATS };
    static const struct kw_device_hooks kinds[][2] = {
        {HOOKS(0, 0), HOOKS(0, 0)},
        {HOOKS(INTS, 0), HOOKS(INTS, INTS)},
        {HOOKS(FLOATS, 0), HOOKS(FLOATS, FLOATS)},
        {HOOKS(BOTH, 0), HOOKS(BOTH, BOTH)},
    };
    int row = 0;
    while (kinds[row]->narrowable_dtypes != narrowable_dtypes(backend)) row++;
    return &kinds[row][kw_setting_bool(s, backend->name, "narrow", false)];
}

kw_key kw_add_backend(kw_scope *s, const kw_backend *given) {
    kw_backend backend = read_backend(given);
    if (!KW_CHECK(s, backend.name, "a backend must have a name")) return 0;
    const struct kw_device_hooks *hooks = hooks_for(s, &backend);
    const fallback_policy *policy = read_policy(s, backend.name);
    kw_setting(s, backend.name, "cache", NULL); /* Asking makes it valid. */
    kw_key key = claim_backend(s, backend, hooks);
    kw_register(s,
                &(kw_kernel_spec){sizeof(kw_kernel_spec), .key = key, .data = policy, .choose = choose_with_fallback});
    return key;
}
