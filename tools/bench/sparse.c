/* Keyway's side of sparse.py: times CSR products on the tensors of a file, and checks them against those in it. */
#include <keyway/formats.h>
#include <keyway/keyway.h>
#include <math.h>
#include <stdio.h>
#include <time.h>

static double best_milliseconds(kw_scope *s, kw_tensor *matrix, kw_tensor *dense, kw_tensor *want) {
    kw_tensor *error = kw_linalg_vector_norm(s, kw_sub(s, kw_matmul(s, matrix, dense), want));
    double relative = kw_as_float(kw_item(s, kw_div(s, error, kw_linalg_vector_norm(s, want))));
    double best = INFINITY;
    for (int i = 0; i < 3 && KW_CHECK(s, relative < 1e-5, "the relative error is %g", relative); i++) {
        struct timespec start, end;
        clock_gettime(CLOCK_MONOTONIC, &start);
        kw_drop(s, kw_matmul(s, matrix, dense));
        clock_gettime(CLOCK_MONOTONIC, &end);
        best = fmin(best, (double)(end.tv_sec - start.tv_sec) * 1e3 + (double)(end.tv_nsec - start.tv_nsec) / 1e6);
    }
    return best;
}

int main(int argc, char **argv) {
    kw_scope scope = kw_scope_open(), *s = &scope;
    kw_start(s, NULL);
    kw_dict file =
        KW_CHECK(s, argc == 2, "usage: sparse TENSORS.safetensors") ? kw_read_tensors(s, argv[1]) : (kw_dict){0};
    const char *const names[] = {"starts", "columns", "values", "mv", "mv_result", "mm", "mm_result"};
    kw_tensor *t[KW_COUNT(names)];
    for (int i = 0; i < KW_COUNT(names); i++) t[i] = kw_clone(s, kw_dict_get(s, file, names[i]));
    kw_tensor *matrix = kw_sparse_csr_tensor(s, t[0], t[1], t[2], KW_INTS(t[0]->numel - 1, t[3]->numel));
    for (int i = 3; i < KW_COUNT(names); i += 2) {
        double best = best_milliseconds(s, matrix, t[i], t[i + 1]);
        if (kw_ok(s)) printf("%s\t%.2f\n", names[i], best);
    }
    bool failed = !kw_ok(s);
    if (failed) fprintf(stderr, "%s\n", kw_error_message(s));
    kw_scope_close(s);
    return failed;
}
