/* Text that is written with stdio. open_memstream would lose a piece in silence when memory runs out. */
#pragma once

#include <keyway/scope.h>
#include <stdio.h>

typedef struct text_stream {
    FILE *file; /* NULL once the scope has failed. */
    char *text;
    size_t length, capacity;
} text_stream;

/* The stream must stay where it is until it is closed. */
void open_text_stream(kw_scope *s, text_stream *stream);

/* All that was written, which the scope owns; "" after a failure. */
const char *close_text_stream(kw_scope *s, text_stream *stream);
