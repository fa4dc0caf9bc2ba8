#include "regions.h"

#include "policies.h"

#include <keyway/plugin.h>
#include <keyway/private/rehearsal.h>

static kw_key autocast_key;
static kw_slot innermost;

static void destroy_region(kw_object *object) {
    kw_object_release(((region *)object)->outer);
    kw_object_release(((region *)object)->cache);
}

static const kw_type region_type = {"AutocastRegion", destroy_region};

const region *active_region(const kw_scope *s, kw_key backend) {
    const region *r = kw_thread_slot(s, innermost);
    while (r && r->backend != backend) r = r->outer;
    return r && r->dtype != KW_NO_DTYPE ? r : NULL;
}

static bool any_is_active(const kw_scope *s) {
    const region *r = kw_thread_slot(s, innermost);
    while (r && !active_region(s, r->backend)) r = r->outer;
    return r != NULL;
}

static region *push_region(kw_scope *s, kw_key backend, kw_dtype dtype, kw_autocast_preset table) {
    bool is_on = dtype != KW_NO_DTYPE;
    (void)KW_CHECK(s, !is_on || is_castable(dtype), "autocast takes bfloat16, float16 or float32, not %s",
                   kw_dtype_name(dtype));
    (void)KW_CHECK(s, table >= KW_AUTOCAST_OWN_PRESET && (int)table < N_TABLES, "%d is not an autocast table", table);
    if (is_on) kw_require_key(s, kw_key_on(autocast_key, backend));
    region *r = kw_object_new(s, &region_type, sizeof *r);
    if (!r) return NULL;
    r->outer = kw_object_retain(kw_thread_slot(s, innermost));
    r->backend = backend;
    r->dtype = dtype;
    r->table = table == KW_AUTOCAST_OWN_PRESET ? table_of(backend) : table;
    /* A backend amends its own table, so a region that asks for another gets only what holds for all backends. */
    r->amended_by = r->table == table_of(backend) ? backend : 0;
    r->cache = kw_object_retain(r->outer ? r->outer->cache : cast_cache_new(s));
    kw_thread_set_slot(s, innermost, r);
    kw_include(s, autocast_key, any_is_active(s));
    if (is_on) kw_exclude(s, autocast_key, false);
    return r;
}

static void open_region(kw_scope *s, kw_device device, kw_dtype dtype, kw_autocast_preset table) {
    push_region(s, kw_resolve_device(s, device).key, dtype, table);
}

static void mirror_region(kw_scope *s, kw_key from, kw_key to) {
    const region *original = active_region(s, from);
    region *r = original ? push_region(s, to, original->dtype, original->table) : NULL;
    if (r) r->amended_by = original->amended_by;
}

static int64_t region_state(kw_scope *s, kw_key backend) {
    const region *r = active_region(s, backend);
    return r ? 1 + r->dtype * N_TABLES + r->table : 0;
}

static kw_dtype region_dtype(kw_scope *s, kw_device device) {
    const region *r = active_region(s, kw_resolve_device(s, device).key);
    return r ? r->dtype : KW_NO_DTYPE;
}

void regions_init(kw_scope *s, kw_key autocast) {
    static const kw_autocast_service service = {sizeof service, open_region, region_dtype};
    static const kw_casting_service casting = {sizeof casting, region_state, mirror_region};
    autocast_key = autocast;
    innermost = kw_find_slot(s, "autocast");
    kw_provide(s, "autocast", &service);
    kw_provide(s, "casting", &casting);
}
