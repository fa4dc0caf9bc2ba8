/* The device reads only pinned memory. So a large upload goes through two pinned stages: the host fills one while the
 * device empties the other. */
#include "backend.h"

#include <string.h>

enum { STAGE_BYTES = 4 << 20 };

static int prepare(struct cuda_stage *stage) {
    int status = stage->memory ? 0 : cu.MemHostAlloc(&stage->memory, STAGE_BYTES, CUDA_PORTABLE_MEMORY);
    return status || stage->emptied ? status : cu.EventCreate(&stage->emptied, 0);
}

static int upload_in_stages(cuda_stream *stream, cuda_address to, const char *from, size_t bytes) {
    int status = 0;
    for (size_t done = 0; done < bytes && status == 0; done += STAGE_BYTES) {
        const struct cuda_stage *stage = &stream->stages[done / STAGE_BYTES % KW_COUNT(stream->stages)];
        size_t n = bytes - done < STAGE_BYTES ? bytes - done : STAGE_BYTES;
        status = cu.EventSynchronize(stage->emptied)
                     ?: cu.MemcpyHtoDAsync(to + done, memcpy(stage->memory, from + done, n), n, stream->own.handle)
                     ?: cu.EventRecord(stage->emptied, stream->own.handle);
    }
    return status;
}

/* What is small is left to the driver, and so is everything if no memory can be pinned. */
int cuda_upload(cuda_stream *stream, cuda_address to, const char *from, size_t bytes) {
    unsigned flags;
    pthread_mutex_lock(&stream->lock);
    bool is_staged = bytes > STAGE_BYTES && cu.MemHostGetFlags(&flags, (void *)from) != 0 &&
                     prepare(&stream->stages[0]) == 0 && prepare(&stream->stages[1]) == 0;
    int status =
        is_staged ? upload_in_stages(stream, to, from, bytes) : cu.MemcpyHtoDAsync(to, from, bytes, stream->own.handle);
    pthread_mutex_unlock(&stream->lock);
    return status;
}
