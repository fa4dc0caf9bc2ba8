/* Devices: their names, their counts, and which one a thread means. */
#include "registry.h"

#include <ctype.h>
#include <string.h>

static bool is_backend(kw_key key) {
    return id_of(key) == ID_Dense && backend_of(key) && key_exists(key);
}

/* The plugin's name for its devices, or else the key's in lower case. */
static const char *device_name(kw_scope *s, kw_key key) {
    if (key_claim(key)) return keys.backends[backend_of(key)].runtime.name;
    char *name = (char *)kw_format(s, "%s", kw_key_name(key));
    for (char *letter = name; *letter; letter++) *letter = (char)tolower((unsigned char)*letter);
    return name;
}

static kw_key find_backend(kw_scope *s, const char *name) {
    const char *names[MAX_BACKENDS];
    int64_t n = 0;
    for (int b = 1; b <= MAX_BACKENDS; b++) {
        kw_key key = make_key(ID_Dense, b);
        if (!key_exists(key)) continue;
        names[n] = device_name(s, key);
        if (strcasecmp(name, names[n++]) == 0 || strcasecmp(name, kw_key_name(key)) == 0) return key;
    }
    kw_fail(s, KW_INVALID, "unknown device \"%s\", which no loaded plugin provides; the nearest is \"%s\"; %s", name,
            kw_nearest_name(name, (kw_names){names, n}), plugin_search_note);
    return 0;
}

kw_device kw_parse_device(kw_scope *s, const char *text) {
    if (!KW_CHECK(s, text, "no device was named")) return KW_NO_DEVICE;
    kw_scope names = kw_scope_within(s);
    const char *colon = strchrnul(text, ':');
    lock_registry();
    kw_key key = find_backend(&names, kw_format(&names, "%.*s", (int)(colon - text), text));
    unlock_registry();
    kw_scope_close(&names);
    size_t digits = *colon ? strspn(colon + 1, "0123456789") : 0;
    if (!KW_CHECK(s, !*colon || (digits > 0 && digits < 6 && !colon[1 + digits]),
                  "the device \"%s\" has a bad index; write it as name or name:0", text)) {
        return KW_NO_DEVICE;
    }
    int32_t unstated = keys.backends[backend_of(key)].traits & SINGLE ? 0 : -1;
    return (kw_device){key, *colon ? (int32_t)strtol(colon + 1, NULL, 10) : unstated};
}

const char *kw_device_text(kw_scope *s, kw_device device) {
    if (!is_backend(device.key)) return "no device";
    const char *name = device_name(s, device.key);
    bool is_only = keys.backends[backend_of(device.key)].traits & SINGLE && device.index == 0;
    return device.index < 0 || is_only ? name : kw_format(s, "%s:%" PRId32, name, device.index);
}

kw_device kw_host_device(void) {
    return keys.host;
}

kw_device kw_resolve_device(const kw_scope *s, kw_device device) {
    const uint64_t *switches = s->thread->switches;
    if (!device.key) device = default_device(s->thread);
    if (device.index < 0 && is_backend(device.key))
        device.index = (int32_t)switches[CURRENT_DEVICE + backend_of(device.key) - 1];
    return device;
}

static bool check_backend(kw_scope *s, kw_device device) {
    return KW_CHECK(s, is_backend(device.key), "%s is not a device's key", kw_key_name(device.key));
}

void kw_set_default_device(kw_scope *s, kw_device device) {
    if (!device.key || check_backend(s, device)) set_switch(s, DEFAULT_DEVICE, kw_device_value(device).i);
}

void kw_set_current_device(kw_scope *s, kw_device device) {
    if (kw_ok(s) && prepare_device(s, &device))
        set_switch(s, CURRENT_DEVICE + backend_of(device.key) - 1, device.index);
}

/* The answer stands for good, unless the backend ran out of memory. */
static void count_devices(backend *row) {
    kw_scope asked = kw_scope_open();
    int32_t n = row->runtime.count(&asked);
    if (kw_ok(&asked)) {
        row->n_found = n > 0 ? n : 0;
        refresh_keys();
        STORE(row->n_usable, row->n_found);
    } else if (kw_error_kind(&asked) != KW_OUT_OF_MEMORY) {
        row->absence = strdup(kw_error_message(&asked));
    }
    STORE(row->counted, kw_ok(&asked) || row->absence);
    kw_scope_close(&asked);
}

int32_t kw_device_count(kw_key key) {
    if (!is_backend(key) || !LOAD(keys.fixed) || !key_claim(key) || key_disabled_by(key)) return 0;
    backend *row = &keys.backends[backend_of(key)];
    if (!LOAD(row->counted)) {
        lock_registry();
        if (!row->counted) count_devices(row);
        unlock_registry();
    }
    return LOAD(row->n_usable);
}

const kw_backend *kw_backend_of(kw_key key) {
    return is_backend(key) && key_claim(key) ? &keys.backends[backend_of(key)].runtime : NULL;
}

kw_device kw_require_device(kw_scope *s, kw_device device) {
    return kw_ok(s) && prepare_device(s, &device) ? device : KW_NO_DEVICE;
}

static void leak_memory(int32_t index, void *memory, size_t bytes) {
    (void)index, (void)memory, (void)bytes;
}

static void leak_pinned(void *memory, size_t bytes) {
    (void)memory, (void)bytes;
}

static void leak_event(void *event) {
    (void)event;
}

/* Every other way into a driver checks its device first. */
void lose_started_backends(void) {
    for (backend *row = &keys.backends[1]; row <= &keys.backends[MAX_BACKENDS]; row++) {
        if (!row->runtime.lost_in_fork || row->n_usable == 0) continue;
        row->n_usable = 0;
        row->lost = true;
        row->absence = "its driver had started when the process forked, and cannot survive a fork; "
                       "fork before using it, or start a new program";
        row->runtime.free = leak_memory;
        row->runtime.free_pinned = leak_pinned;
        row->runtime.free_event = leak_event;
        refresh_keys();
    }
}

void prepare_device_slowly(kw_scope *s, kw_device *device) {
    *device = kw_resolve_device(s, *device);
    if (!check_backend(s, *device) || !kw_require_key(s, device->key)) return;
    int32_t n = kw_device_count(device->key);
    if (device->index < n) return;
    const char *name = kw_device_text(s, *device);
    if (n > 0) {
        kw_fail(s, KW_INVALID, "there is no device %s; its backend has %" PRId32, name, n);
    } else if (!LOAD(keys.backends[backend_of(device->key)].counted)) {
        kw_fail(s, KW_OUT_OF_MEMORY, "out of memory to start the device %s", name);
    } else {
        kw_fail(s, KW_DEVICE_ERROR, "the device %s is not available: %s", name,
                keys.backends[backend_of(device->key)].absence ?: "its plugin found no device");
    }
}
