/* How much a file may ask of its reader. docs/compatibility.md lists these for users. */
#pragma once

enum {
    MEBIBYTE = 1 << 20,

    /* One JSON text: a graph, a header or a case. Parsed, a value takes up to about 230 bytes. */
    MAX_JSON_BYTES = 256 * MEBIBYTE,
    MAX_JSON_VALUES = 1 << 24,

    /* All that is copied or inflated out of an archive: so many bytes, and so many times the archive's size. */
    MAX_UNPACKED_BYTES = 256 * MEBIBYTE,
    MAX_UNPACKED_RATIO = 100,

    /* Graphs within graphs. Reading and running them recurses. */
    MAX_GRAPH_DEPTH = 32,

    MAX_NPY_HEADER_BYTES = MEBIBYTE,
    MAX_INI_BYTES = MEBIBYTE,
};
