/* Scopes, and the thread's stack of temporaries under them. */
#include "keytable.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local kw_thread current;
static pthread_key_t thread_end;

kw_thread *this_thread(void) {
    return &current;
}

static void end_thread(void *state) {
    kw_thread *thread = state;
    unwind(thread, 0);
    for (int i = 0; i < MAX_SLOTS; i++) release_object(thread, thread->slots[i]);
    while (thread->spare) {
        block *next = thread->spare->next;
        free(thread->spare);
        thread->spare = next;
    }
    free(thread->stack);
    memset(thread, 0, sizeof *thread);
}

static void create_thread_key(void) {
    pthread_key_create(&thread_end, end_thread);
}

COLD bool reserve_stack(kw_scope *s, size_t n) {
    kw_thread *thread = s->thread;
    if (thread->capacity - thread->top >= n * ENTRY_BYTES) return true;
    size_t capacity = 2 * thread->capacity + (n + 256) * ENTRY_BYTES;
    char *stack = realloc(thread->stack, capacity);
    if (!stack) {
        fail_out_of_memory(s);
        return false;
    }
    if (thread->capacity == 0) {
        static pthread_once_t once = PTHREAD_ONCE_INIT;
        pthread_once(&once, create_thread_key);
        pthread_setspecific(thread_end, thread);
        thread->spare_room = MAX_SPARE_BLOCKS;
    }
    thread->stack = stack;
    thread->capacity = capacity;
    return true;
}

__attribute__((noinline)) void release_entry(kw_thread *thread, kw_value entry) {
    if (entry.tag == TAG_HOME_TENSOR) {
        release_at_home(thread, (tensor *)entry.tensor);
    } else if (entry.tag >= TAG_SWITCH_GUARD) {
        end_guard(thread, entry);
    } else if (entry.tag == KW_TAG_OBJECT) {
        release_object(thread, entry.object);
    } else {
        kw_value_release(entry);
    }
}

/* A destructor may open scopes of its own, so the stack is read again for each entry. */
void unwind(kw_thread *thread, size_t mark) {
    while (thread->top > mark) {
        thread->top -= ENTRY_BYTES;
        const kw_value *entry = entry_at(thread, thread->top);
        if (likely(entry->tag == TAG_HOME_TENSOR)) {
            release_at_home(thread, (tensor *)entry->tensor);
        } else {
            release_entry(thread, *entry);
        }
    }
}

kw_scope kw_scope_open(void) {
    kw_thread *thread = &current;
    if (unlikely(thread->capacity == 0)) init_keys();
    return (kw_scope){thread, thread->top, NULL, NULL};
}

kw_scope kw_scope_within(kw_scope *parent) {
    return (kw_scope){parent->thread, parent->thread->top, kw_ok(parent) ? NULL : inherited_error(), parent};
}

/* Mostly there is one tensor to release, which needs no loop and so no stack frame. */
void kw_scope_reset(kw_scope *s) {
    kw_thread *thread = s->thread;
    if (likely(thread->top == s->mark + ENTRY_BYTES && entry_at(thread, s->mark)->tag == TAG_HOME_TENSOR)) {
        tensor *only = (tensor *)entry_at(thread, s->mark)->tensor;
        thread->top = s->mark;
        release_at_home(thread, only);
    } else {
        unwind(thread, s->mark);
    }
}

static void hand_over_error(kw_scope *s) {
    if (kw_ok(s)) return;
    if (s->parent) kw_error_move(s->parent, s);
    kw_error_clear(s);
}

void kw_scope_close(kw_scope *s) {
    unwind(s->thread, s->mark);
    hand_over_error(s);
}

void kw_scope_reset_keeping(kw_scope *s, kw_tensors kept) {
    kw_value held[KW_MAX_ARGS]; /* The list itself may be a temporary. */
    if (kept.n > KW_MAX_ARGS) kw_fail(s, KW_INVALID, "cannot keep %" PRId64 " tensors at once", kept.n);
    if (kept.n > KW_MAX_ARGS || !reserve_stack(s, kept.n)) return;
    for (int64_t i = 0; i < kept.n; i++) held[i] = kept.at[i] ? stack_reference(s->thread, kept.at[i]) : kw_none();
    unwind(s->thread, s->mark);
    for (int64_t i = 0; i < kept.n; i++) put(s->thread, held[i]);
}

void kw_scope_close_keeping(kw_scope *s, kw_tensors kept) {
    kw_scope_reset_keeping(s, kept);
    hand_over_error(s);
}

kw_tensor *kw_adopt(kw_scope *s, kw_tensor *t) {
    return push(s, kw_tensor_value(t)) ? t : kw_placeholder();
}

void kw_drop(kw_scope *s, const kw_tensor *t) {
    for (size_t above = s->thread->top; above > s->mark; above -= ENTRY_BYTES) {
        kw_value *entry = entry_at(s->thread, above - ENTRY_BYTES);
        if ((entry->tag == TAG_HOME_TENSOR || entry->tag == KW_TAG_TENSOR) && entry->tensor == t) {
            kw_value dropped = *entry;
            *entry = kw_none();
            release_entry(s->thread, dropped);
            return;
        }
    }
}

static void *own_memory(kw_scope *s, void *memory) {
    if (!memory) fail_out_of_memory(s);
    return memory && push(s, kw_string_value(memory)) ? memory : NULL;
}

void *kw_alloc(kw_scope *s, size_t count, size_t item_size) {
    return kw_ok(s) ? own_memory(s, calloc(count ? count : 1, item_size ? item_size : 1)) : NULL;
}

const char *kw_format(kw_scope *s, const char *format, ...) {
    if (!kw_ok(s)) return "";
    va_list values;
    va_start(values, format);
    char *text;
    if (vasprintf(&text, format, values) < 0) text = NULL;
    va_end(values);
    return own_memory(s, text) ? text : "";
}

typedef struct deferred {
    kw_object object;
    void (*cleanup)(void *data);
    void *data;
} deferred;

static void run_deferred(kw_object *object) {
    deferred *action = (deferred *)object;
    if (action->cleanup) action->cleanup(action->data);
}

void kw_defer(kw_scope *s, void (*cleanup)(void *data), void *data) {
    static const kw_type type = {"Deferred", run_deferred};
    deferred *action = kw_object_new(s, &type, sizeof *action);
    if (!action) {
        cleanup(data);
        return;
    }
    action->cleanup = cleanup;
    action->data = data;
}
