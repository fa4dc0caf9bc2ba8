/* The work that is made to fail, and that is repeated to see whether memory grows. */
#pragma once

#include <keyway/plugin.h>
#include <math.h>

typedef struct job {
    const char *name;
    void (*prepare)(kw_scope *s); /* What it makes lasts as long as `s`. Nothing in it fails. */
    double (*run)(kw_scope *s);   /* Gives a number that depends on the whole result, and is the same each time. */
    bool uses_device;
    bool registers; /* So it cannot be repeated, and a failed try leaves its registrations allocated. */
} job;

enum { N_JOBS = 15 };

extern const job jobs[N_JOBS];

/* Once a model is compiled, its results may differ in the last places. */
static inline bool same_result(double a, double b) {
    return fabs(a - b) <= 1e-5 * fabs(b);
}

extern const kw_plugin flaky_plugin;

/* Prepares for every job that does not register. */
void prepare_model(kw_scope *s);

/* Gives the device's cached blocks back, where they would hide a leak. */
void empty_caches(kw_scope *s);
