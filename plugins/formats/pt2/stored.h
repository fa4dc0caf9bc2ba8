/* Reading the members that a zip archive stores without compression, and comparing their checksums. */
#pragma once

#include "io/file.h"

enum { WEIGHT_ALIGNMENT = 64 };

typedef struct stored_member {
    const char *name;
    uint64_t offset, bytes;
    uint32_t checksum; /* PyTorch can be told to leave it out, and then writes 0. */
} stored_member;

static inline bool is_mapped(const open_file *file, const stored_member *member) {
    return file->mapping && member->offset % WEIGHT_ALIGNMENT == 0;
}

/* NULL on failure. */
kw_storage *read_now(kw_scope *s, const open_file *file, stored_member member);

/* Gathers members, to read them all on the CPU's threads. The scope owns it. NULL on failure. */
typedef struct stored_reader stored_reader;
stored_reader *stored_reader_new(kw_scope *s, const open_file *file);

/* The storage that finish_reading will fill. NULL on failure. */
kw_storage *read_later(kw_scope *s, stored_reader *reader, stored_member member);
void finish_reading(kw_scope *s, stored_reader *reader);
