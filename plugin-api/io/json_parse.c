/* Parsing JSON into memory of the scope's. jansson must never see an allocation fail: it then drops characters from a
 * token, or aborts. So while a thread parses, jansson's allocator is one that jumps out instead. */
#include "file.h"
#include "file_limits.h"
#include "json.h"

#include <pthread.h>
#include <setjmp.h>

enum { CHUNK_BYTES = 16 << 10, ALIGNMENT = _Alignof(max_align_t) };

typedef struct arena {
    kw_scope *s;
    char *next;
    size_t left;
    jmp_buf out_of_memory;
} arena;

static pthread_key_t current_arena;
static json_malloc_t usual_malloc; /* For every other use of jansson in the process. */
static json_free_t usual_free;

static void *allocate(size_t bytes) {
    arena *a = pthread_getspecific(current_arena);
    if (!a) return usual_malloc(bytes);
    bytes += -bytes % ALIGNMENT;
    if (bytes > a->left) {
        a->left = bytes > CHUNK_BYTES ? bytes : CHUNK_BYTES;
        a->next = kw_alloc(a->s, a->left, 1);
        if (!a->next) longjmp(a->out_of_memory, 1);
    }
    a->left -= bytes;
    a->next += bytes;
    return a->next - bytes;
}

static void release(void *memory) {
    if (!pthread_getspecific(current_arena)) usual_free(memory);
}

static void wrap_allocator(void) {
    pthread_key_create(&current_arena, NULL);
    json_get_alloc_funcs(&usual_malloc, &usual_free);
    json_set_alloc_funcs(allocate, release);
}

static json_t *parse_into(arena *a, const void *text, size_t bytes) {
    if (setjmp(a->out_of_memory)) return NULL;
    size_t start = byte_order_mark_bytes(text, bytes);
    json_error_t error;
    json_t *json = json_loadb(bytes ? (const char *)text + start : "", bytes - start, JSON_REJECT_DUPLICATES, &error);
    if (!json) kw_fail(a->s, KW_INVALID, "bad JSON at byte %zu: %s", start + error.position, error.text);
    return json;
}

bool check_json_bytes(kw_scope *s, size_t bytes) {
    return KW_CHECK(s, bytes <= MAX_JSON_BYTES, "it has %zu bytes of JSON, and the limit is %d", bytes, MAX_JSON_BYTES);
}

/* Each value follows a comma, or is the first in its list or object. */
static size_t count_values(const char *text, size_t bytes) {
    size_t n = 0;
    bool in_string = false;
    for (size_t i = 0; i < bytes; i++) {
        in_string ^= text[i] == '"';
        n += !in_string && (text[i] == ',' || text[i] == '[' || text[i] == '{');
        i += text[i] == '\\';
    }
    return n;
}

json_t *parse_json(kw_scope *s, const void *text, size_t bytes) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, wrap_allocator);
    if (!check_json_bytes(s, bytes) ||
        !KW_CHECK(s, bytes <= MAX_JSON_VALUES || count_values(text, bytes) <= MAX_JSON_VALUES,
                  "its JSON has more than the limit of %d values", MAX_JSON_VALUES)) {
        return NULL;
    }
    arena a = {s};
    if (pthread_setspecific(current_arena, &a) != 0) return adopt_json(s, NULL);
    json_t *json = parse_into(&a, text, bytes);
    pthread_setspecific(current_arena, NULL);
    /* The arena is unused if the program has since given jansson an allocator of its own. */
    return a.next ? json : adopt_json(s, json);
}
