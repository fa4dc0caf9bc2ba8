/* Running a device's call on the CPU. */
#pragma once

#include <keyway/call.h>

/* Gives the call its results and writes its targets, as if `device` had run it. Returns the bytes copied. */
int64_t run_on_host(kw_call *c, kw_device device);
