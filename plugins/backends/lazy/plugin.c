/* Claims the Lazy key, if a setting names its target. Otherwise the key is left to whoever wants it. */
#include "lazy.h"

#include <pthread.h>
#include <string.h>

trace pending;
kw_key lazy_key;

static const char *target_name;
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static void unlock(void *unused) {
    (void)unused;
    pthread_mutex_unlock(&lock);
}

void lock_trace(kw_scope *s) {
    pthread_mutex_lock(&lock);
    kw_defer(s, unlock, NULL);
}

kw_device target_device(kw_scope *s) {
    kw_device named = kw_parse_device(s, target_name);
    KW_CHECK(s, named.key != lazy_key, "`device` under [lazy] must name another device than lazy");
    return (kw_device){named.key, named.index < 0 ? 0 : named.index};
}

/* What reads values is lowered, until a copy to the host runs the trace. */
static kw_choice choose(const kw_op *op, kw_key key, const void *data) {
    (void)key, (void)data;
    const kw_rules *rules = kw_op_rules(op);
    const kw_schema *schema = kw_op_schema(op);
    if (!schema) return (kw_choice){NULL};
    if (can_lower(op) && (rules->metadata_only || schema->is_view || kw_op_has_tag(op, "uninitialized")))
        return (kw_choice){kw_lower, .label = "uncomputed"};
    if (can_lower(op) && kw_op_has_tag(op, "data_dependent")) return (kw_choice){kw_lower, .label = "lowered"};
    return rules || kw_op_has_tag(op, "primitive") ? (kw_choice){record, .label = "recorded"} : (kw_choice){NULL};
}

static void init(kw_scope *s) {
    target_name = kw_setting(s, "lazy", "device", NULL);
    if (!target_name) return;
    lazy_key = kw_claim_backend(s, &lazy_runtime);
    kw_register(s, &(kw_kernel_spec){sizeof(kw_kernel_spec), .key = lazy_key, .choose = choose});
    kw_provide(s, "lazy", &counts);
}

KW_PLUGIN(.name = "lazy", .init = init);
