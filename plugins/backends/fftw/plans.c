#include "plans.h"

#include "io/late_library.h"

#include <fftw3.h>
#include <keyway/private/lock.h>
#include <string.h>

/* The two precisions differ only in the types that their pointers point to. */
static struct fftw {
    __typeof__(fftw_plan_many_dft) *plan_complex;
    __typeof__(fftw_plan_many_dft_r2c) *plan_from_real;
    __typeof__(fftw_plan_many_dft_c2r) *plan_to_real;
    __typeof__(fftw_execute_dft) *execute_complex;
    __typeof__(fftw_execute_dft_r2c) *execute_from_real;
    __typeof__(fftw_execute_dft_c2r) *execute_to_real;
    __typeof__(fftw_destroy_plan) *destroy;
} libraries[2];

#define SYMBOLS(prefix)                                                                                                \
    KW_NAMES(prefix "_plan_many_dft", prefix "_plan_many_dft_r2c", prefix "_plan_many_dft_c2r", prefix "_execute_dft", \
             prefix "_execute_dft_r2c", prefix "_execute_dft_c2r", prefix "_destroy_plan")

struct fft_plan {
    kw_object object;
    fft_shape shape;
    fftw_plan plan;
};

enum { N_KEPT = 64 };

/* FFTW's planner is not thread-safe, and it also destroys plans. */
FORK_SAFE_LOCK(planner)
static fft_plan *kept[N_KEPT];
static int oldest;
static bool is_open;

static void open_libraries(void) {
    guard_planner_across_fork();
    kw_scope s = kw_scope_open();
    is_open = open_late_library(&s, KW_NAMES("libfftw3f.so.3"), SYMBOLS("fftwf"), &libraries[0]) &&
              open_late_library(&s, KW_NAMES("libfftw3.so.3"), SYMBOLS("fftw"), &libraries[1]);
    kw_scope_close(&s);
}

bool fft_is_available(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_libraries);
    return is_open;
}

static void destroy_plan(kw_object *object) {
    const fft_plan *p = (const fft_plan *)object;
    if (!p->plan) return;
    lock_planner();
    libraries[p->shape.is_double].destroy(p->plan);
    unlock_planner();
}

/* An estimated plan is the same in every run, and its planner touches neither buffer. */
static fftw_plan make_plan(fft_shape shape) {
    static _Alignas(FFT_ALIGNMENT) char buffers[2][FFT_ALIGNMENT];
    const struct fftw *library = &libraries[shape.is_double];
    void *in = buffers[0], *out = buffers[1];
    int n_in = (int)fft_length(shape, false), n_out = (int)fft_length(shape, true);
    unsigned flags = FFTW_ESTIMATE | FFTW_DESTROY_INPUT;
    if (shape.kind == FFT_FROM_REAL)
        return library->plan_from_real(1, &shape.n, shape.n_signals, in, NULL, 1, n_in, out, NULL, 1, n_out, flags);
    if (shape.kind == FFT_TO_REAL)
        return library->plan_to_real(1, &shape.n, shape.n_signals, in, NULL, 1, n_in, out, NULL, 1, n_out, flags);
    return library->plan_complex(1, &shape.n, shape.n_signals, in, NULL, 1, n_in, out, NULL, 1, n_out,
                                 shape.kind == FFT_FORWARD ? FFTW_FORWARD : FFTW_BACKWARD, flags);
}

static fft_plan *new_plan(kw_scope *s, fft_shape shape, fft_plan **evicted) {
    static const kw_type type = {"FourierPlan", destroy_plan};
    fft_plan *p = kw_object_new(s, &type, sizeof *p);
    if (!p) return NULL;
    *p = (fft_plan){p->object, shape, make_plan(shape)};
    if (!p->plan) kw_fail(s, KW_UNSUPPORTED, "FFTW has no plan for %d points", shape.n);
    if (!p->plan) return NULL;
    *evicted = kept[oldest];
    kept[oldest] = kw_object_retain(p);
    oldest = (oldest + 1) % N_KEPT;
    return p;
}

const fft_plan *fft_plan_for(kw_scope *s, fft_shape shape) {
    lock_planner();
    fft_plan *found = NULL, *evicted = NULL;
    for (int i = 0; i < N_KEPT && kept[i] && !found; i++) {
        if (memcmp(&kept[i]->shape, &shape, sizeof shape) == 0) found = kept[i];
    }
    found ? (void)kw_hold(s, kw_object_value(found)) : (void)(found = new_plan(s, shape, &evicted));
    unlock_planner();
    kw_object_release(evicted);
    return kw_ok(s) ? found : NULL;
}

void fft_execute(const fft_plan *p, void *input, void *output) {
    const struct fftw *library = &libraries[p->shape.is_double];
    if (p->shape.kind == FFT_FROM_REAL) return library->execute_from_real(p->plan, input, output);
    if (p->shape.kind == FFT_TO_REAL) return library->execute_to_real(p->plan, input, output);
    library->execute_complex(p->plan, input, output);
}
