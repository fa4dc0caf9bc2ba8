/* CUDA graphs. The commands of a compiled program's run are held back as a batch. A batch that is seen a second time,
 * the same to the last address, is captured, and from then on is one launch. So a graph can never be out of date. */
#include "backend.h"

#include <stdlib.h>
#include <string.h>

/* Outputs alternate between a few blocks of the allocator, and each makes another batch. */
enum { MOST_REMEMBERED = 32, MOST_COMMANDS = 4096 };

typedef struct batch {
    cuda_command *commands;
    int64_t n;
    void *graph;
    bool is_tried; /* If capturing has failed, its commands are issued one by one. */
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

static void issue_all(kw_scope *s, cuda_queue *queue, const cuda_command *commands, int64_t n) {
    for (int64_t i = 0; i < n && commands[i].issue(s, queue, &commands[i]); i++) continue;
}

static void *capture(cuda_queue *queue, const batch *b) {
    void *graph = NULL, *executable = NULL;
    if (!queue->handle && cu.StreamCreate(&queue->handle, CUDA_INDEPENDENT_STREAM) != 0) return NULL;
    if (cu.StreamBeginCapture(queue->handle, CUDA_RELAXED_CAPTURE) != 0) return NULL;
    kw_scope attempt = kw_scope_open();
    issue_all(&attempt, queue, b->commands, b->n);
    bool is_made = cu.StreamEndCapture(queue->handle, &graph) == 0 && kw_ok(&attempt) &&
                   cu.GraphInstantiateWithFlags(&executable, graph, 0) == 0;
    kw_scope_close(&attempt);
    if (graph) cu.GraphDestroy(graph);
    return is_made ? executable : NULL;
}

/* Moves the held batch to the front of those remembered, and says whether it was among them. */
static bool recall(struct cuda_batches *all) {
    size_t bytes = all->n_held * sizeof(cuda_command);
    int at = 0;
    bool is_known = false;
    for (; at < MOST_REMEMBERED && !is_known; at++)
        is_known = all->remembered[at].n == all->n_held && memcmp(all->remembered[at].commands, all->held, bytes) == 0;
    batch found = all->remembered[--at];
    if (!is_known) {
        if (found.graph) cu.GraphExecDestroy(found.graph);
        free(found.commands);
        found = (batch){malloc(bytes)};
        found.n = found.commands ? all->n_held : 0;
        if (found.commands) memcpy(found.commands, all->held, bytes);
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
        if (b && !b->is_tried) *b = (batch){b->commands, b->n, capture(&all->capturing, b), true};
        if (b && b->graph) {
            cuda_check(s, cu.GraphLaunch(b->graph, stream->own.handle), "launch a graph");
        } else {
            issue_all(s, &stream->own, all->held, all->n_held);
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
