/* Backends, layers and kernels that the core's tests share. */
#pragma once

#include <keyway/inspect.h>
#include <support.h>

/* Starts the runtime with the two-device backend "duo", the one-device backend "solo", which holds only
 * float32, and the layers Upper and Lower, which are off and note their names in `visits`. Upper checks the
 * order, and Lower must be above it. The layer Bare has no kernels. */
void start_fixture(void);

extern char visits[256];
extern int live_allocations;

/* Returns the integer that it was registered with as `data`. */
void give_number(kw_call *c);
kw_registration *register_number(const char *op, const char *key, const int64_t *number, const char *overrides);
#define NUMBER(n) (&(const int64_t){n})

/* The first result of the operator for one tensor argument. None on failure. */
kw_value call_with(const char *op, const kw_tensor *t);

kw_key key(const char *name);
kw_tensor *on_device(const char *device);
