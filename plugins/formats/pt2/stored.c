#include "stored.h"
#include "array.h"

#include <keyway/cpu.h>
#include <libdeflate.h>

typedef struct pending {
    stored_member member;
    kw_storage *to;
    uint64_t bytes_before; /* Of the members before it. */
    int error;             /* errno, DAMAGED, or 0. */
} pending;

enum { DAMAGED = -1 };

struct stored_reader {
    kw_object object;
    const open_file *file;
    ARRAY(pending) members;
    uint64_t n_bytes;
    kw_storage *block; /* That small members are cut from. */
    size_t block_used;
};

/* Each piece is still in the cache when its checksum is taken. */
static void read_pending(const open_file *file, pending *p) {
    enum { PIECE_BYTES = 128 << 10 };
    uint32_t checksum = 0;
    for (uint64_t done = 0; done < p->member.bytes && !p->error; done += PIECE_BYTES) {
        size_t n = p->member.bytes - done < PIECE_BYTES ? p->member.bytes - done : PIECE_BYTES;
        char *piece = (char *)p->to->memory + done;
        if (!file_read(file, p->member.offset + done, n, piece)) p->error = errno;
        if (!p->error) checksum = libdeflate_crc32(checksum, piece, n);
    }
    if (!p->error && p->member.checksum != 0 && checksum != p->member.checksum) p->error = DAMAGED;
}

static bool check_outcome(kw_scope *s, const pending *p) {
    errno = p->error;
    return KW_CHECK(s, p->error != DAMAGED,
                    "it is damaged: its bytes do not have the checksum that the archive gives") &&
           file_call_succeeded(s, p->error == 0, "read");
}

kw_storage *read_now(kw_scope *s, const open_file *file, stored_member member) {
    pending p = {member, file_check_range(s, file, member.offset, member.bytes)
                             ? kw_storage_new(s, kw_host_device(), member.bytes)
                             : NULL};
    if (p.to) read_pending(file, &p);
    return check_outcome(s, &p) ? p.to : NULL;
}

static void destroy_reader(kw_object *object) {
    stored_reader *reader = (stored_reader *)object;
    for (int64_t i = 0; i < reader->members.n; i++) kw_object_release(reader->members.at[i].to);
    kw_object_release(reader->block);
    free(reader->members.at);
}

stored_reader *stored_reader_new(kw_scope *s, const open_file *file) {
    static const kw_type type = {"StoredReader", destroy_reader};
    stored_reader *reader = kw_object_new(s, &type, sizeof *reader);
    if (reader) reader->file = file;
    return reader;
}

/* Only large blocks get huge pages, which are quicker to fill, and to multiply by. So smaller members share blocks. */
static kw_storage *memory_for(kw_scope *s, stored_reader *reader, size_t bytes) {
    enum { BLOCK_BYTES = 64 << 20, LARGE_BYTES = 16 << 20 };
    if (bytes >= LARGE_BYTES) return kw_storage_new(s, kw_host_device(), bytes);
    if (!reader->block || reader->block_used + bytes > reader->block->bytes) {
        uint64_t unread = reader->file->bytes > reader->n_bytes + bytes ? reader->file->bytes - reader->n_bytes : bytes;
        kw_object_release(reader->block);
        reader->block =
            kw_object_retain(kw_storage_new(s, kw_host_device(), unread < BLOCK_BYTES ? unread : BLOCK_BYTES));
        reader->block_used = 0;
    }
    if (!reader->block) return NULL;
    char *memory = (char *)reader->block->memory + reader->block_used;
    reader->block_used += bytes + -bytes % WEIGHT_ALIGNMENT;
    return kw_storage_wrap(s, kw_host_device(), memory, bytes, reader->block);
}

kw_storage *read_later(kw_scope *s, stored_reader *reader, stored_member member) {
    kw_storage *to =
        file_check_range(s, reader->file, member.offset, member.bytes) ? memory_for(s, reader, member.bytes) : NULL;
    if (!APPEND(s, reader->members, (pending){member, kw_object_retain(to), reader->n_bytes})) return NULL;
    reader->n_bytes += member.bytes;
    return to;
}

/* An item is a byte. A member goes to the thread that has the middle one of its own. */
static void read_share(void *context, int64_t begin, int64_t end) {
    const stored_reader *reader = context;
    for (pending *p = reader->members.at; p < reader->members.at + reader->members.n; p++) {
        uint64_t middle = p->bytes_before + p->member.bytes / 2;
        if (middle >= (uint64_t)begin && middle < (uint64_t)end) read_pending(reader->file, p);
    }
}

void finish_reading(kw_scope *s, stored_reader *reader) {
    enum { BYTES_FOR_A_THREAD = 4 << 20 };
    if (reader->members.n > 0) kw_parallel_for(s, (int64_t)reader->n_bytes, BYTES_FOR_A_THREAD, read_share, reader);
    for (int64_t i = 0; i < reader->members.n && kw_ok(s); i++) {
        if (!check_outcome(s, &reader->members.at[i])) kw_error_context(s, "%s", reader->members.at[i].member.name);
    }
}
