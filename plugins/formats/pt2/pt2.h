/* The parts of the .pt2 reader. PyTorch defines the format in torch/_export/serde/schema.py. */
#pragma once

#include "archive.h"
#include "hash_map.h"

#include <keyway/private/models.h>
#include <keyway/private/recoding.h>

/* package.c */

struct kw_archive {
    archive *zip;
    const char *name; /* For messages. */
    hash_map weights; /* The storages that its programs have loaded, which it retains. */
};

/* Refuses, by name, what is not an export that Keyway can read. The scope owns the result; NULL on failure. */
archive *package_of(kw_scope *s, const open_file *file);
kw_names list_programs(kw_scope *s, const archive *a);

/* `wanted`, or for NULL "model" or the only one. */
const char *choose_program(kw_scope *s, const archive *a, const char *wanted);
void forget_weights(void *opened);

kw_archive *open_package(kw_scope *s, const char *path);
kw_archive *package_in_memory(kw_scope *s, const void *bytes, size_t size);
kw_names package_programs(kw_scope *s, const kw_archive *package);
const char *package_extra(kw_scope *s, kw_archive *package, const char *name, size_t *size);

/* load.c and describe.c */

kw_model *load_program(kw_scope *s, kw_archive *package, const char *program, kw_device device);
kw_model *pt2_load(kw_scope *s, const char *path, kw_device device);
json_t *read_program(kw_scope *s, archive *a, const char *name);

/* The arguments of the graph that the caller supplies. */
json_t *user_inputs(kw_scope *s, json_t *input_specs);
void *describe_package(kw_scope *s, kw_archive *package);

/* save.c and recode.c */

void pt2_save(kw_scope *s, const char *path, const kw_graph *graph, const kw_graph_state *state);

void pt2_recode(kw_scope *s, const char *source, const char *destination, const recoding *job);

enum { SCHEMA_MAJOR = 8 };

/* weights.c */

typedef struct weights weights;

/* The scope owns the result, and every tensor that it gives. NULL on failure. */
weights *weights_open(kw_scope *s, kw_archive *package, const char *program, kw_device device);
kw_tensor *weights_get(kw_scope *s, weights *w, const char *name);

/* The tensor that an entry of a config describes, on the storage of its member. */
kw_tensor *weight_on(kw_scope *s, kw_storage *storage, json_t *entry);

/* graph.c */

/* One graph in the making. A subgraph has another, as names repeat between graphs. */
typedef struct graph_reader {
    kw_graph *graph;
    kw_device device;        /* Stands in for each device that the file names. */
    const char *device_type; /* Of the file's own tensors: "cpu" or "cuda". */
    json_t *values;          /* The number of each name defined so far. */
    int depth;               /* How many graphs are around it. */
    /* Of a region, which may use the names of the graph around it: that graph, and the numbers there of its inputs. */
    const struct graph_reader *around;
    json_t *captured;
} graph_reader;

kw_names missing_operators(kw_scope *s, json_t *graph);

/* Refuses a graph with operators that Keyway lacks, listing them all. */
void require_operators(kw_scope *s, json_t *graph);

graph_reader graph_begin(kw_scope *s, kw_device device, const char *device_type);
int64_t graph_add_input(kw_scope *s, const graph_reader *reader, const char *name);
void graph_add_nodes(kw_scope *s, const graph_reader *reader, json_t *graph);
kw_graph *read_subgraph(kw_scope *s, const graph_reader *outer, json_t *graph);

void graph_define(kw_scope *s, const graph_reader *reader, const char *name, int64_t value);

/* Adds the node at `*at`, or the whole region that starts there, and moves past it. */
void graph_add_next(kw_scope *s, const graph_reader *reader, json_t *nodes, size_t *at);
graph_reader graph_begin_within(kw_scope *s, const graph_reader *outer);

/* regions.c: what an export spells with nodes that are no operators */

/* Leaves plain calls in place of with_effects, as nodes keep their order anyway. */
void drop_effect_tokens(json_t *graph, json_t *signature);
bool marks_region(const char *target);
void add_region(kw_scope *s, const graph_reader *reader, json_t *nodes, size_t *at);

/* arguments.c */

kw_value read_argument(kw_scope *s, const graph_reader *reader, json_t *argument);

/* The name of the value that an argument or an item of a list stands for, or NULL for a literal. */
const char *name_in(json_t *argument);

kw_dtype pt2_dtype(kw_scope *s, int64_t code);

/* The file's number for a dtype, layout or memory format. */
int64_t pt2_code(kw_scope *s, kw_value enumerator);

/* Refuses the description of a tensor whose layout is not strided. */
void require_strided(kw_scope *s, json_t *tensor_meta);
