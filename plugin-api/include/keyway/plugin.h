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
    void *stream;  /* The handle of its device's current stream. NULL for the host, or without streams. */
} kw_place;

/* A device runtime. Only name, count, allocate, free and copy are required. Its functions may be called from any
 * thread, until the process has ended, and report errors with kw_fail. */
typedef struct kw_backend {
    size_t struct_size;
    const char *name; /* Of its devices: "acme", as in "acme:0". */
    const char *key;  /* A known backend ("CUDA") or a new name. NULL takes a free PrivateUse key, or `name`. */
    uint64_t dtypes;  /* Bit d is set for each dtype d up to KW_BFLOAT16 that it holds; 0 means all those. */

    /* Asked once, at first use, so this is where a driver starts. With no device, fail with the reason. */
    int32_t (*count)(kw_scope *s);

    /* The handle is opaque: nothing but the backend looks into it or adds to it. `bytes` is never 0. */
    void *(*allocate)(kw_scope *s, int32_t index, size_t bytes);
    void (*free)(int32_t index, void *memory, size_t bytes);

    /* Either side may be the host, or any of the backend's devices. With streams it may just be queued, on to.stream,
     * or on from.stream if `to` is the host: Keyway waits for it, or keeps the host memory alive. */
    void (*copy)(kw_scope *s, kw_place to, kw_place from, size_t bytes);

    /* Streams: both or neither. Keyway opens each one, the default stream too, and closes none. A kernel queues its
     * work on kw_current_stream(s, device)->handle. Work that fails later is reported by the next `synchronize`. */
    void *(*open_stream)(kw_scope *s, int32_t index);
    void (*synchronize)(kw_scope *s, void *stream);

    /* Events: the first three or none. Without them, recording one waits for the stream. */
    void *(*record_event)(kw_scope *s, void *stream);
    bool (*reached_event)(kw_scope *s, void *event, bool wait);
    void (*free_event)(void *event);                            /* It may not have been reached yet. */
    void (*queue_wait)(kw_scope *s, void *stream, void *event); /* Of one device. Without it, the host waits. */
    double (*elapsed)(kw_scope *s, void *start, void *end);     /* Milliseconds between two that were reached. */

    /* Host memory that the devices reach directly: both or neither. */
    void *(*allocate_pinned)(kw_scope *s, size_t bytes);
    void (*free_pinned)(void *memory, size_t bytes);

    int32_t dlpack_type; /* The DLDeviceType whose `data` its handles are, or 0. */
    bool lost_in_fork;   /* Once `count` has run, the child of a fork gets an error, and calls none of these. */

    /* Graphs: `compile` and `run` or neither. Once a program, such as a model, has run `plain_runs` times on inputs
     * of some shapes, each stretch of the nodes that the backend claims is compiled for those shapes.
     *
     * An example is a tensor on Meta with the dtype, sizes and strides that a value has in every run, and values that
     * alias each other within a subgraph have examples that share a storage. Constants, such as weights, are tensors
     * on the device among a node's arguments. They do not change while a program is in use.
     *
     * `claims` gets constants and examples, which the operator's checks have passed. NULL claims all that is offered.
     * `compile` gets a graph whose inputs are tensors and whose values all have examples. It returns an object of the
     * scope's, or NULL to leave the graph to run node by node.
     * `run` does what kw_graph_run would, and its outputs have their examples' strides. Threads may share a program. */
    bool (*claims)(kw_scope *s, const kw_op *op, kw_values args);
    kw_object *(*compile)(kw_scope *s, const kw_graph *graph, kw_device device);
    kw_values (*run)(kw_scope *s, kw_object *program, kw_values inputs);
    int64_t plain_runs;

    uint64_t later_dtypes; /* Bit d is set for each dtype d past KW_BFLOAT16 that it holds, such as KW_UINT16. */

    /* How many bytes of memory a device has, for reports. */
    size_t (*capacity)(kw_scope *s, int32_t index);

    /* What its users should know although it works, such as that a library is missing; or NULL. For `keyway devices`.
     */
    const char *(*remark)(kw_scope *s);

    /* Called on the current stream before and after a run of a compiled program; runs may nest. In between, the backend
     * may hold work back, to submit it as one. It must do so before the stream is used in any other way. */
    void (*batch)(kw_scope *s, void *stream, bool begins);
} kw_backend;

/* Claims a backend, and returns its dense key, for which it may then register kernels. The descriptor is copied.
 * The backend gets:
 *   - a caching allocator, which calls `free` only when the device is idle;
 *   - every operator: lowered to the primitives if it has a kernel for any of them, and else run on the CPU, as is a
 *     primitive that it lacks or declines;
 *   - the settings `fallback` and `narrow`, in the section that has the backend's name. With `narrow`, the
 *     primitives get int32 and float32 wherever their contract says int64 or float64 and `dtypes` lacks it. */
KW_API kw_key kw_add_backend(kw_scope *s, const kw_backend *backend);

/* For a kernel that is not a primitive, under `narrow`: the int32 or float32 tensor that has the memory of an int64
 * or float64 one, such as the indices among its results. Any other tensor comes back as it is. */
KW_API kw_tensor *kw_narrowed(kw_scope *s, kw_tensor *t);

/* kw_add_backend with none of that, for a backend that serves operators in its own way. */
KW_API kw_key kw_claim_backend(kw_scope *s, const kw_backend *backend);

/* A backend's copy of its descriptor, or NULL if no plugin has claimed it. It starts no driver. */
KW_API const kw_backend *kw_backend_of(kw_key backend);

/* Compiled programs on disk, in the folder that the setting `cache` of a backend of kw_add_backend names. `key` must
 * spell out all that the bytes depend on. The scope owns what is found; NULL is a miss. If a program cannot be stored,
 * the next process only compiles again. */
KW_API const void *kw_program_cache_find(kw_scope *s, const char *backend, const char *key, size_t *size);
KW_API void kw_program_cache_store(kw_scope *s, const char *backend, const char *key, const void *bytes, size_t size);

/* Offers a table of functions to kw_service. It starts with its size, and only ever grows at the end. */
KW_API void kw_provide(kw_scope *s, const char *name, const void *table);

/* A setting of keyway.conf. Asking for one during init is what makes its name valid. A value that does
 * not fit makes kw_start fail with the file and line. */
KW_API const char *kw_setting(kw_scope *s, const char *section, const char *name, const char *otherwise);

/* A whole number from `min` to `max`. */
KW_API int64_t kw_setting_int(kw_scope *s, const char *section, const char *name, int64_t min, int64_t max,
                              int64_t otherwise);

/* The value may be true, on, yes or 1; or false, off, no or 0. */
KW_API bool kw_setting_bool(kw_scope *s, const char *section, const char *name, bool otherwise);

/* The position of the value among `choices`. */
KW_API int64_t kw_setting_choice(kw_scope *s, const char *section, const char *name, kw_names choices,
                                 int64_t otherwise);
