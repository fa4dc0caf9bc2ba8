/* What a plugin needs: its descriptor, and how it claims keys and reads its settings. */
#pragma once

#include <keyway/keyway.h>

typedef struct kw_plugin {
    size_t struct_size;
    uint32_t abi_major;
    uint32_t abi_minor;
    const char *name;          /* Also its section in keyway.conf. */
    const char *needs;         /* Plugins that must have loaded, separated by spaces; or NULL. */
    void (*init)(kw_scope *s); /* Registers, and calls no operator. If it fails, all that it did is undone. */
} kw_plugin;

/* The one symbol that a plugin exports. */
KW_API const kw_plugin kw_plugin_descriptor;

/* Defines it: KW_PLUGIN(.name = "count", .init = init); */
#define KW_PLUGIN(...)                                                                                                 \
    const kw_plugin kw_plugin_descriptor = {                                                                           \
        .struct_size = sizeof(kw_plugin), .abi_major = KW_ABI_MAJOR, .abi_minor = KW_ABI_MINOR, __VA_ARGS__}

typedef struct kw_layer {
    size_t struct_size;
    const char *above; /* A new key goes directly above this one, */
    const char *below; /* or directly below this one, or else just above the backends. */
    bool starts_on;    /* It is in every thread's include set. */

    /* Keys, separated by spaces, that give wrong results if they run first. See kw_check_order. */
    const char *must_be_above;
} kw_layer;

/* Claims a known layer or layout ("Tracer", "Sparse"; `layer` may be NULL) or a new layer. A new one can
 * only be claimed while the runtime starts, as the priority is fixed after that. */
KW_API kw_key kw_claim_layer(kw_scope *s, const char *name, const kw_layer *layer);

/* One side of a copy. Host memory has the index -1. */
typedef struct kw_place {
    int32_t index;
    void *memory;
    size_t offset; /* In bytes. */
} kw_place;

/* A device runtime. Its functions may be called from any thread, and report errors with kw_fail. */
typedef struct kw_backend {
    size_t struct_size;
    const char *name; /* Of its devices: "acme", as in "acme:0". */
    const char *key;  /* A known backend ("CUDA") or a new name. NULL takes a free PrivateUse key, or `name`. */
    uint64_t dtypes;  /* Bit d is set for each dtype d that it holds; 0 means all. */

    /* Asked once, at first use, so this is where a driver starts. With no device, fail with the reason. */
    int32_t (*count)(kw_scope *s);

    /* The handle is opaque: nothing but the backend looks into it or adds to it. `bytes` is never 0. */
    void *(*allocate)(kw_scope *s, int32_t index, size_t bytes);
    void (*free)(int32_t index, void *memory, size_t bytes);
    void (*copy)(kw_scope *s, kw_place to, kw_place from, size_t bytes);
} kw_backend;

/* Returns the backend's dense key. The descriptor is copied. */
KW_API kw_key kw_claim_backend(kw_scope *s, const kw_backend *backend);

/* Offers a table of functions to kw_service. It starts with its size, and only ever grows at the end. */
KW_API void kw_provide(kw_scope *s, const char *name, const void *table);

/* A setting of keyway.conf. Asking for one during init is what makes its name valid. A value that does
 * not fit makes kw_start fail with the file and line. */
KW_API const char *kw_setting(kw_scope *s, const char *section, const char *name, const char *otherwise);
KW_API int64_t kw_setting_int(kw_scope *s, const char *section, const char *name, int64_t min, int64_t max,
                              int64_t otherwise);

/* The position of the value among `choices`. */
KW_API int64_t kw_setting_choice(kw_scope *s, const char *section, const char *name, kw_names choices,
                                 int64_t otherwise);
