/* CUDA graphs. The commands of a compiled program's run are held back as a batch. A batch that is seen a second time
 * is captured, and from then on is one launch. Only the arguments of its kernels may differ, as they do at each step of
 * a decoder, and the graph's nodes are given the new ones first. So a graph can never be out of date. */
#include "backend.h"

#include <stdlib.h>
#include <string.h>

/* Outputs alternate between a few blocks of the allocator, and each makes another batch. */
enum { MOST_REMEMBERED = 32, MOST_COMMANDS = 4096 };

typedef struct entry {
    cuda_command command;
    void *node;
} entry;

typedef struct batch {
    entry *entries;
    int64_t n;
    void *graph, *executable; /* The nodes belong to the first. */
    bool is_tried;            /* If capturing or updating has failed, its commands are issued one by one. */
} batch;

struct cuda_batches {
    int depth;
    int64_t n_held;
    cuda_command held[MOST_COMMANDS];
    batch remembered[MOST_REMEMBERED]; /* The most recently used first. */
    cuda_queue capturing;              /* Other libraries' work on the legacy stream does not disturb it. */
};

static bool uses_graphs;

void cuda_batches_read_settings(kw_scope *s) {
    uses_graphs = kw_setting_bool(s, "cuda", "graphs", true);
}

static void drop_graph(batch *b) {
    if (b->executable) cu.GraphExecDestroy(b->executable);
    if (b->graph) cu.GraphDestroy(b->graph);
    b->executable = b->graph = NULL;
}

/* NULL if there is not exactly one. */
static void *last_node(const cuda_queue *queue) {
    void *const *nodes = NULL;
    size_t n = 0;
    int status;
    return cu.StreamGetCaptureInfo(queue->handle, &status, NULL, NULL, &nodes, &n) == 0 && n == 1 ? *nodes : NULL;
}

static void capture(cuda_queue *queue, batch *b, const cuda_command *commands) {
    b->is_tried = true;
    if (!queue->handle && cu.StreamCreate(&queue->handle, CUDA_INDEPENDENT_STREAM) != 0) return;
    if (cu.StreamBeginCapture(queue->handle, CUDA_RELAXED_CAPTURE) != 0) return;
    kw_scope attempt = kw_scope_open();
    for (int64_t i = 0; i < b->n && commands[i].issue(&attempt, queue, &commands[i]); i++)
        b->entries[i] = (entry){commands[i], last_node(queue)};
    if (cu.StreamEndCapture(queue->handle, &b->graph) != 0 || !kw_ok(&attempt) ||
        cu.GraphInstantiateWithFlags(&b->executable, b->graph, 0) != 0)
        drop_graph(b);
    kw_scope_close(&attempt);
}

static bool is_same(const cuda_command *a, const cuda_command *b) {
    return memcmp((const char *)a, (const char *)b, sizeof *a) == 0;
}

static bool is_alike(const batch *b, const cuda_command *commands, int64_t n) {
    bool is = b->n == n;
    for (int64_t i = 0; is && i < n; i++)
        is = cuda_launch_same_kernel(&b->entries[i].command, &commands[i]) ||
             is_same(&b->entries[i].command, &commands[i]);
    return is;
}

/* Launches that are already queued keep the arguments that they had. */
static void update(batch *b, const cuda_command *commands) {
    for (int64_t i = 0; b->executable && i < b->n; i++) {
        entry *e = &b->entries[i];
        if (is_same(&e->command, &commands[i])) continue;
        e->command = commands[i];
        if (!e->node || cuda_update_node(b->executable, e->node, &e->command) != 0) drop_graph(b);
    }
}

/* Moves the held batch to the front of those remembered, and says whether it was among them. */
static bool recall(struct cuda_batches *all) {
    int at = 0;
    bool is_known = false;
    for (; at < MOST_REMEMBERED && !is_known; at++) is_known = is_alike(&all->remembered[at], all->held, all->n_held);
    batch found = all->remembered[--at];
    if (!is_known) {
        drop_graph(&found);
        free(found.entries);
        found = (batch){malloc(all->n_held * sizeof(entry))};
        for (; found.entries && found.n < all->n_held; found.n++) found.entries[found.n] = (entry){all->held[found.n]};
    }
    memmove(all->remembered + 1, all->remembered, at * sizeof(batch));
    *all->remembered = found;
    return is_known;
}

/* The work was promised, so it is issued even if the scope has failed since. */
static void flush_locked(kw_scope *outer, cuda_stream *stream) {
    struct cuda_batches *all = stream->batches;
    if (!all || all->n_held == 0) return;
    kw_scope scope = kw_scope_open(), *s = &scope;
    if (cuda_check(s, cuda_enter(cuda_stream_index(stream)), "enter a context")) {
        batch *b = all->n_held > 1 && recall(all) ? all->remembered : NULL;
        if (b && !b->is_tried) capture(&all->capturing, b, all->held);
        if (b) update(b, all->held);
        if (b && b->executable) {
            cuda_check(s, cu.GraphLaunch(b->executable, stream->own.handle), "launch a graph");
        } else {
            for (int64_t i = 0; i < all->n_held && all->held[i].issue(s, &stream->own, &all->held[i]); i++) continue;
        }
        cuda_leave();
    }
    all->n_held = 0;
    kw_error_move(outer, s);
    kw_scope_close(s);
}

void cuda_flush(kw_scope *s, void *stream) {
    pthread_mutex_lock(&((cuda_stream *)stream)->lock);
    flush_locked(s, stream);
    pthread_mutex_unlock(&((cuda_stream *)stream)->lock);
}

void cuda_submit(kw_scope *s, void *handle, const cuda_command *command) {
    cuda_stream *stream = handle;
    pthread_mutex_lock(&stream->lock);
    struct cuda_batches *all = stream->batches;
    if (all && all->depth > 0) {
        memcpy(&all->held[all->n_held++], command, sizeof *command);
        if (all->n_held == MOST_COMMANDS) flush_locked(s, stream);
    } else if (cuda_check(s, cuda_enter(cuda_stream_index(stream)), "enter a context")) {
        command->issue(s, &stream->own, command);
        cuda_leave();
    }
    pthread_mutex_unlock(&stream->lock);
}

/* A run that ends flushes even within another, as that may be another thread's. */
void cuda_batch(kw_scope *s, void *handle, bool begins) {
    cuda_stream *stream = handle;
    if (!uses_graphs) return;
    pthread_mutex_lock(&stream->lock);
    if (begins && !stream->batches) stream->batches = calloc(1, sizeof *stream->batches);
    if (stream->batches && (begins || stream->batches->depth > 0)) stream->batches->depth += begins ? 1 : -1;
    if (!begins) flush_locked(s, stream);
    pthread_mutex_unlock(&stream->lock);
}
