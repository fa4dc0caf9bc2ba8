#include "text_stream.h"

#include <stdlib.h>
#include <string.h>

static ssize_t append(void *cookie, const char *bytes, size_t n) {
    text_stream *stream = cookie;
    size_t length = stream->length + n;
    if (length >= stream->capacity) {
        char *grown = realloc(stream->text, 2 * length + 1);
        if (!grown) return 0;
        stream->text = grown;
        stream->capacity = 2 * length + 1;
    }
    memcpy(stream->text + stream->length, bytes, n);
    stream->text[length] = '\0';
    stream->length = length;
    return (ssize_t)n;
}

void open_text_stream(kw_scope *s, text_stream *stream) {
    *stream = (text_stream){kw_ok(s) ? fopencookie(stream, "w", (cookie_io_functions_t){.write = append}) : NULL};
}

const char *close_text_stream(kw_scope *s, text_stream *stream) {
    bool is_whole = stream->file && fflush(stream->file) == 0 && !ferror(stream->file);
    if (stream->file) fclose(stream->file);
    if (!is_whole) kw_fail(s, KW_OUT_OF_MEMORY, "out of memory for text");
    kw_defer(s, free, stream->text);
    return kw_ok(s) && stream->text ? stream->text : "";
}
