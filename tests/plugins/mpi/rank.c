/* One rank of a test job. Its argument names what the job does. Any wrong value is an error. */
#include <keyway/autograd.h>
#include <keyway/keyway.h>
#include <math.h>
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 12, WIDTH = 3 };

static kw_scope *s;
static int64_t rank, size;

static void expect(const char *what, kw_tensor *in_flight, kw_tensor *want) {
    kw_tensor *got = kw_c10d_functional_wait_tensor(s, in_flight);
    if (got->dtype == want->dtype && kw_equal(s, got, want)) return;
    kw_fail(s, KW_INTERNAL, "%s on rank %" PRId64 " gave %s", what, rank, kw_repr(s, got));
}

/* Small whole numbers, which every dtype holds, in a transposed tensor. */
static kw_tensor *numbers_of_rank(int64_t r, kw_dtype dtype) {
    kw_tensor *counting = kw_arange_start(s, kw_int(r), kw_int(r + ROWS * WIDTH));
    return kw_to(s, kw_t(s, kw_view(s, kw_remainder_scalar(s, counting, kw_int(4)), KW_INTS(WIDTH, ROWS))), dtype);
}

static void check_values(kw_dtype dtype) {
    kw_tensor *each[8];
    for (int64_t r = 0; r < size; r++) each[r] = numbers_of_rank(r, dtype);
    kw_tensor *own = each[rank], *all = kw_stack(s, (kw_tensors){each, size});
    kw_tensor *sum = kw_sum_dim_intlist_ex(s, all, KW_INTS(0), false, dtype);
    kw_value world = kw_none();
    expect("sum", kw_c10d_functional_all_reduce(s, own, "sum", world), sum);
    kw_tensor *product = kw_prod_dim_int_ex(s, all, 0, false, dtype);
    expect("product", kw_c10d_functional_all_reduce(s, own, "product", world), product);
    if (kw_dtype_kind(dtype) != KW_KIND_COMPLEX) {
        kw_tensor *largest = kw_amax_ex(s, all, KW_INTS(0), false);
        expect("max", kw_c10d_functional_all_reduce(s, own, "max", world), largest);
    }
    kw_tensor *joined = kw_cat(s, (kw_tensors){each, size});
    expect("gather", kw_c10d_functional_all_gather_into_tensor(s, own, size, world), joined);
    kw_tensor *own_rows = kw_narrow(s, sum, 0, rank * ROWS / size, ROWS / size);
    expect("scatter", kw_c10d_functional_reduce_scatter_tensor(s, own, "sum", size, world), own_rows);
    expect("broadcast", kw_c10d_functional_broadcast(s, own, size - 1, world), each[size - 1]);
    kw_tensor *share = kw_narrow(s, each[1], 0, rank * ROWS / size, ROWS / size);
    expect("from a root", kw_group_scatter(s, own, 1, world), share);
    expect("to a root", kw_group_gather(s, own, 1, world), kw_narrow(s, joined, 0, 0, rank == 1 ? size * ROWS : 0));
    int64_t before = (rank + size - 1) % size;
    kw_tensor *sent = kw_group_send(s, own, (rank + 1) % size, 7, world);
    expect("ring", kw_group_recv(s, own, before, 7, world), each[before]);
    kw_c10d_functional_wait_tensor(s, sent);
    kw_c10d_functional_all_reduce(s, own, "sum", world); /* Never waited for. */
    kw_error_context(s, "%s", kw_dtype_name(dtype));
}

/* Each rank sends r copies of its own number to rank r. */
static void check_uneven_parts(void) {
    int64_t received[8], sent[8];
    for (int64_t r = 0; r < size; r++) received[r] = rank, sent[r] = r;
    kw_tensor *own = kw_full(s, KW_INTS(size * (size - 1) / 2), kw_int(rank));
    kw_tensor *want = kw_flatten(s, kw_expand(s, kw_unsqueeze(s, kw_arange(s, kw_int(size)), 1), KW_INTS(size, rank)));
    kw_ints counts[] = {{received, size}, {sent, size}};
    expect("all to all", kw_c10d_functional_all_to_all_single(s, own, counts[0], counts[1], kw_none()), want);
}

static void check_subgroups(void) {
    kw_value half = kw_group_split(s, rank % 2, kw_none());
    KW_CHECK(s, kw_group_rank(s, half) == rank / 2 && kw_group_size(s, half) == size / 2, "a subgroup has other ranks");
    kw_tensor *want = kw_arange_start_step_ex(s, kw_int(rank % 2), kw_int(size), kw_int(2), KW_INT64, KW_NO_LAYOUT,
                                              KW_NO_DEVICE, kw_none());
    kw_tensor *own = kw_full(s, KW_INTS(1), kw_int(rank));
    expect("subgroup", kw_c10d_functional_all_gather_into_tensor(s, own, size / 2, half), want);
}

static void check_short_message(void) {
    if (rank == 0) kw_c10d_functional_wait_tensor(s, kw_group_send(s, kw_ones(s, KW_INTS(2)), 1, 0, kw_none()));
    if (rank != 1 || !kw_ok(s)) return;
    kw_c10d_functional_wait_tensor(s, kw_group_recv(s, kw_ones(s, KW_INTS(3)), 0, 0, kw_none()));
    bool is_noticed = strstr(kw_error_message(s), "smaller tensor");
    kw_error_clear(s);
    KW_CHECK(s, is_noticed, "a short message went unnoticed");
}

/* Element i is NaN on rank i alone. */
static void check_nans(kw_dtype dtype) {
    kw_tensor *counting = kw_to(s, kw_arange(s, kw_int(size)), dtype);
    kw_tensor *own = kw_masked_fill(s, counting, kw_eq_scalar(s, counting, kw_int(rank)), kw_float(NAN));
    for (int i = 0; i < 2; i++) {
        const char *name = i ? "min" : "max";
        kw_tensor *got = kw_c10d_functional_wait_tensor(s, kw_c10d_functional_all_reduce(s, own, name, kw_none()));
        if (!kw_item(s, kw_all(s, kw_isnan(s, got))).i)
            kw_fail(s, KW_INTERNAL, "%s lost a NaN: %s", name, kw_repr(s, got));
    }
}

/* Rank r weighs its result by r + 1, so a gradient that reaches every rank's loss is the sum of those weights. */
static void expect_gradient(const char *what, kw_tensor *x, kw_tensor *in_flight, double want) {
    kw_tensor *loss = kw_sum(s, kw_mul_scalar(s, kw_group_wait_later(s, in_flight), kw_int(rank + 1)));
    kw_tensors grads = kw_gradients(s, KW_TENSORS(loss), KW_TENSORS(x), NULL);
    if (grads.n) expect(what, kw_sum(s, grads.at[0]), kw_scalar_tensor(s, kw_float(want)));
}

static void check_gradients(void) {
    kw_tensor *x = kw_set_requires_grad(s, kw_ones(s, KW_INTS(size)), true);
    double n = (double)size, weights = n * (n + 1) / 2;
    kw_value world = kw_string_value("0");
    expect_gradient("sum", x, kw_c10d_functional_all_reduce(s, x, "sum", world), n * weights);
    expect_gradient("avg", x, kw_c10d_functional_all_reduce(s, x, "avg", world), weights);
    expect_gradient("gather", x, kw_c10d_functional_all_gather_into_tensor(s, x, size, world), n * weights);
    expect_gradient("scatter", x, kw_c10d_functional_reduce_scatter_tensor(s, x, "avg", size, world), weights / n);
    expect_gradient("to a root", x, kw_group_gather(s, x, 1, world), 2 * n);
    expect_gradient("broadcast", x, kw_c10d_functional_broadcast(s, x, 1, world), rank == 1 ? n * weights : 0);
}

static void *reduce_elsewhere(void *unused) {
    kw_scope scope = kw_scope_open();
    kw_c10d_functional_all_reduce(&scope, kw_ones(&scope, KW_INTS(1)), "sum", kw_none());
    puts(kw_ok(&scope) ? "no error" : kw_error_message(&scope));
    kw_scope_close(&scope);
    return unused;
}

/* A program that starts MPI for one thread, and then breaks the rules. */
static int misuse(void) {
    MPI_Init(NULL, NULL);
    kw_group_rank(s, kw_none());
    pthread_t other;
    pthread_create(&other, NULL, reduce_elsewhere, NULL);
    pthread_join(other, NULL);
    MPI_Finalize();
    reduce_elsewhere(NULL);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv) {
    kw_scope scope = kw_scope_open();
    s = &scope;
    kw_start(s, &(kw_start_options){.settings = {(const char *const *)argv + 2, argc - 2}});
    if (strcmp(argv[1], "misuse") == 0) return misuse();
    rank = kw_group_rank(s, kw_none());
    size = kw_group_size(s, kw_none());
    if (rank == 1 && strcmp(argv[1], "die") == 0) raise(SIGKILL);
    if (rank == 1 && strcmp(argv[1], "fail") == 0) return EXIT_FAILURE;
    if (rank == 1 && strcmp(argv[1], "leave") == 0) return EXIT_SUCCESS;
    for (kw_dtype dtype = 0; dtype <= KW_BFLOAT16 && kw_ok(s); dtype++) {
        if (kw_dtype_exists(dtype) && kw_dtype_kind(dtype) != KW_KIND_OPAQUE) check_values(dtype);
        if (kw_dtype_exists(dtype) && kw_dtype_kind(dtype) == KW_KIND_FLOAT) check_nans(dtype);
    }
    check_gradients();
    check_uneven_parts();
    check_subgroups();
    check_short_message();
    bool failed = !kw_ok(s);
    puts(failed ? kw_error_message(s) : "all is well");
    kw_scope_close(s);
    return failed;
}
