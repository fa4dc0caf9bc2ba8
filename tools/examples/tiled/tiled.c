/* A device with one kernel, aten::mm, which keeps its right operand packed in tiles from call to call. */
#include <keyway/plugin.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

enum { TILE = 8 };

/* Offered as the service "tiled", to show how seldom it packs. */
static struct {
    size_t struct_size;
    atomic_long n_packed, n_products;
} counts = {sizeof counts};

/* All that a packed copy depends on, within one storage. */
typedef struct origin {
    uint64_t version;
    int64_t offset, rows, columns, row_step, column_step;
} origin;

/* Strips of TILE columns, one after another, each with its rows in order. */
typedef struct packed {
    kw_object object;
    origin from;
    float tiles[];
} packed;

static kw_slot packed_slot;
static pthread_mutex_t slot_lock = PTHREAD_MUTEX_INITIALIZER; /* Threads may share a weight. */

static float *element(const kw_tensor *t, int64_t row, int64_t column) {
    return (float *)t->storage->memory + t->offset + row * t->strides[0] + column * t->strides[1];
}

static int64_t place_in_tiles(int64_t rows, int64_t row, int64_t column) {
    return (column / TILE * rows + row) * TILE + column % TILE;
}

static packed *pack(kw_scope *s, const kw_tensor *matrix, origin from) {
    static const kw_type type = {"TiledMatrix"};
    int64_t n_strips = (from.columns + TILE - 1) / TILE;
    packed *made = kw_object_new(s, &type, sizeof *made + n_strips * from.rows * TILE * sizeof(float));
    if (!made) return NULL;
    made->from = from;
    for (int64_t i = 0; i < from.rows; i++) {
        for (int64_t j = 0; j < from.columns; j++)
            made->tiles[place_in_tiles(from.rows, i, j)] = *element(matrix, i, j);
    }
    counts.n_packed++;
    return made;
}

/* The scope holds the result, as another thread may replace the one in the slot. */
static const packed *packed_copy(kw_scope *s, const kw_tensor *matrix) {
    kw_storage *storage = matrix->storage;
    origin now = {storage->version, matrix->offset,     matrix->sizes[0],
                  matrix->sizes[1], matrix->strides[0], matrix->strides[1]};
    pthread_mutex_lock(&slot_lock);
    packed *kept = kw_storage_slot(storage, packed_slot);
    if (kept && !storage->is_lent && memcmp(&kept->from, &now, sizeof now) == 0) {
        kw_defer(s, kw_object_release, kw_object_retain(kept));
    } else {
        kept = pack(s, matrix, now);
        kw_storage_set_slot(s, storage, packed_slot, kept);
    }
    pthread_mutex_unlock(&slot_lock);
    return kw_ok(s) ? kept : NULL;
}

static void mm(kw_call *c) {
    const kw_tensor *a = kw_arg_tensor(c, 0), *b = kw_arg_tensor(c, 1);
    if (a->dtype != KW_FLOAT32) return kw_decline(c);
    const packed *right = kw_allocate_results(c) ? packed_copy(kw_call_scope(c), b) : NULL;
    if (!right) return;
    const kw_tensor *out = kw_result(c, 0);
    for (int64_t i = 0; i < out->sizes[0]; i++) {
        for (int64_t first = 0; first < out->sizes[1]; first += TILE) {
            float sums[TILE] = {0};
            for (int64_t k = 0; k < b->sizes[0]; k++) {
                const float *tile_row = &right->tiles[place_in_tiles(b->sizes[0], k, first)];
                for (int j = 0; j < TILE; j++) sums[j] += *element(a, i, k) * tile_row[j];
            }
            for (int j = 0; j < TILE && first + j < out->sizes[1]; j++) *element(out, i, first + j) = sums[j];
        }
    }
    counts.n_products++;
}

static int32_t one_device(kw_scope *s) {
    (void)s;
    return 1;
}

/* Its memory is the host's, so it borrows the CPU's functions for that. */
static void init(kw_scope *s) {
    const kw_backend *host = kw_backend_of(kw_host_device().key);
    kw_key key = kw_add_backend(s, &(kw_backend){sizeof(kw_backend), .name = "tiled", .count = one_device,
                                                 .allocate = host->allocate, .free = host->free, .copy = host->copy});
    packed_slot = kw_find_slot(s, "tiled");
    kw_register_kernel(s, "aten::mm", key, mm);
    kw_provide(s, "tiled", &counts);
}

KW_PLUGIN(.name = "tiled", .needs = "cpu", .init = init);
