/* Hooks that write down what they see. */
#pragma once

#include "support.h"

#include <keyway/autograd.h>
#include <keyway/hooks.h>
#include <string.h>

void start_with_priority(void);

/* Adds "who:operator " to the record. */
void note(const char *who, const kw_call *c);

/* What was noted since the last time. */
const char *take_notes(void);
#define EXPECT_NOTES(want)                                                                                             \
    do {                                                                                                               \
        const char *notes_ = take_notes();                                                                             \
        cr_expect(strcmp(notes_, want) == 0, "saw \"%s\" %s", notes_, kw_error_message(s));                            \
    } while (0)

/* A state for a mode or an override that gives it a name. */
void *named_state(const char *name);

/* These note the name of the subclass or state, and then do as their own names say. */
void note_and_forward(kw_call *c);
void note_and_decline(kw_call *c);
void note_and_unwrap(kw_call *c);

extern const kw_mode noting_dispatch_mode, noting_function_mode;
extern const kw_subclass pass_through; /* Called "wrapper". */

kw_tensor *wrapped(kw_tensor *t);
kw_tensor *inner_of(kw_tensor *t);
