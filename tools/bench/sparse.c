/* Keyway's side of parts/sparse.py: times CSR products on the tensors of a file, and checks them against those in it.
 */
#include "checking.h"

#include <keyway/formats.h>
#include <keyway/keyway.h>
#include <keyway/private/clock.h>
#include <math.h>
#include <stdio.h>

static double best_milliseconds(kw_scope *s, kw_tensor *matrix, kw_tensor *dense, kw_tensor *want) {
    check_close(s, kw_matmul(s, matrix, dense), want, 1e-5);
    double best = INFINITY;
    for (int i = 0; i < 3 && kw_ok(s); i++) {
        double start = milliseconds();
        kw_drop(s, kw_matmul(s, matrix, dense));
        best = fmin(best, milliseconds() - start);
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
