/* How the files of this plugin hand in their rules. */
#pragma once

#include <keyway/plugin.h>
#include <keyway/primitives.h>
#include <keyway/shapes.h>

typedef struct aten_row {
    const char *op;
    kw_rules rules;
} aten_row;

typedef struct aten_family {
    const aten_row *rows;
    int64_t n_rows;
} aten_family;

/* The keys that rules ask about, found when the plugin loads. The compiler learns what a rule does by running it on
 * Meta, so a rule that leaves out work there must be one that plugins/compiler/plan/record.c takes whole. */
extern struct aten_keys { kw_key meta, conjugate, negative, zero_tensor, named, autocast; } aten_keys;

/* A row's last argument, if any, reaches its function as c->data. An operator tagged `implicit` has its
 * decomposition registered as CompositeImplicitAutograd too. */

/* The function touches only metadata, so it serves every dense backend as it is. */
#define METADATA(name, function, ...)                                                                                  \
    ROW("aten::" name, .shape = function, .lowering = function, .metadata_only = true, .data = FIRST(__VA_ARGS__))

/* The function checks, allocates and returns its results; then, unless c->shape_only, fills them with
 * primitives and other operators. Layers need a rule of their own for such an operator. */
#define LOWERED(name, function, ...)                                                                                   \
    ROW("aten::" name, .shape = function, .lowering = function, .data = FIRST(__VA_ARGS__))

/* The function checks, and computes with simpler ATen operators: no primitives, no look at the data. */
#define DECOMPOSED(name, function, ...) ROW("aten::" name, .decomposition = function, .data = FIRST(__VA_ARGS__))

/* The same for one that makes several elementwise passes, or has large temporaries. On large tensors it is planned
 * first, as a compiled graph is. */
#define PLANNED(name, function, ...)                                                                                   \
    ROW("aten::" name, .decomposition = aten_decompose_fused,                                                          \
        .data = (&(const kw_rules){.decomposition = (function), .data = FIRST(__VA_ARGS__)}))
#define SHAPED_AND_PLANNED(name, function, ...)                                                                        \
    ROW("aten::" name, .shape = aten_decompose_fused, .decomposition = aten_decompose_fused,                           \
        .data = (&(const kw_rules){.decomposition = (function), .data = FIRST(__VA_ARGS__)}))
void aten_decompose_fused(kw_call *c);

/* The same as DECOMPOSED, but if c->shape_only it returns empty results after its checks. For operators that backends
 * fuse. */
#define SHAPED(name, function, ...)                                                                                    \
    ROW("aten::" name, .shape = function, .decomposition = function, .data = FIRST(__VA_ARGS__))

/* The function only checks and allocates. The CPU has a kernel, and a backend that has none falls back to that. */
#define ON_HOST(name, function, ...) ROW("aten::" name, .shape = function, .data = FIRST(__VA_ARGS__))

/* Like SHAPED, for an operator of keyway/fused.h. */
#define FUSED(name, function) ROW("fused::" name, .shape = (function), .decomposition = (function))

/* Any other mix: the operator's full name, and fields of kw_rules. */
#define ROW(full_name, ...)                                                                                            \
    { .op = (full_name), .rules = {sizeof(kw_rules), __VA_ARGS__}, }

#define FIRST(...) FIRST_OF(__VA_ARGS__ __VA_OPT__(, ) NULL, )
#define FIRST_OF(first, ...) first

/* Once in a file: ATEN_RULES(LOWERED("cumsum", cumsum), ...); The linker gathers the families. */
#define ATEN_RULES(...)                                                                                                \
    static const aten_row family_rows[] = {__VA_ARGS__};                                                               \
    ATEN_FAMILY(family_rows)
#define ATEN_FAMILY(rows)                                                                                              \
    __attribute__((used, section("aten_families"))) static const aten_family family = {rows, KW_COUNT(rows)}
