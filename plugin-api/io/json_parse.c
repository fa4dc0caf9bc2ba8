/* Parsing JSON into memory of the scope's. jansson must never see an allocation fail: it then drops characters from a
 * token, or aborts. So while a thread parses, jansson's allocator is one that jumps out instead. */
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
    json_error_t error;
    json_t *json = json_loadb(bytes ? text : "", bytes, JSON_REJECT_DUPLICATES, &error);
    if (!json) kw_fail(a->s, KW_INVALID, "bad JSON at byte %d: %s", error.position, error.text);
    return json;
}

json_t *parse_json(kw_scope *s, const void *text, size_t bytes) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, wrap_allocator);
    if (!kw_ok(s)) return NULL;
    arena a = {s};
    if (pthread_setspecific(current_arena, &a) != 0) return adopt_json(s, NULL);
    json_t *json = parse_into(&a, text, bytes);
    pthread_setspecific(current_arena, NULL);
    /* The arena is unused if the program has since given jansson an allocator of its own. */
    return a.next ? json : adopt_json(s, json);
}
