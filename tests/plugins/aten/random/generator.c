#include "support.h"

#include <keyway/random.h>
#include <pthread.h>
#include <unistd.h>

TestSuite(generator, .init = start_runtime, .fini = close_scope);

static kw_tensor *draw(kw_object *generator) {
    return kw_rand_generator(s, KW_INTS(8), generator);
}

static bool same(kw_tensor *a, kw_tensor *b) {
    bool equal = kw_equal(s, a, b);
    EXPECT_OK();
    return equal;
}

/* The block for key 0 and counter 0 is among the test vectors published with Philox. */
Test(generator, floats_are_the_low_bits_of_philox_words) {
    kw_tensor *x = kw_rand_generator(s, KW_INTS(4), kw_generator_new(s, 0));
    EXPECT_NUMBERS(x, 0x27e8d5p-24, 0x69c58dp-24, 0x57ac4cp-24, 0x00dbd8p-24);
}

Test(generator, a_seed_fixes_the_stream) {
    kw_object *g = kw_generator_new(s, 7);
    kw_tensor *first = draw(g);
    cr_expect_not(same(first, draw(g)));
    cr_expect_not(same(first, draw(kw_generator_new(s, 7 + (UINT64_C(1) << 63)))));
    kw_generator_seed(s, NULL, 7);
    cr_expect(same(first, kw_rand(s, KW_INTS(8))));
}

Test(generator, a_state_resumes_the_stream) {
    kw_object *g = kw_generator_new(s, 7);
    draw(g);
    kw_random_state state = kw_generator_state(s, g);
    cr_expect(state.seed == 7 && state.offset == 2);
    kw_generator_set_state(s, NULL, state);
    kw_tensor *resumed = draw(NULL);
    cr_expect(same(resumed, draw(g)));
}

Test(generator, other_generators_and_meta_leave_the_default_alone) {
    draw(kw_generator_new(s, 1));
    kw_randn_ex(s, KW_INTS(8), KW_NO_DTYPE, KW_NO_LAYOUT, kw_parse_device(s, "meta"), kw_none());
    kw_dropout(s, VECTOR(1, 2), 0.5, false);
    cr_expect_eq(kw_generator_state(s, NULL).offset, 0);
}

Test(generator, values_do_not_depend_on_strides) {
    kw_tensor *rows = kw_empty(s, KW_INTS(3, 5)), *columns = kw_t(s, kw_empty(s, KW_INTS(5, 3)));
    kw_normal__ex(s, rows, 0, 1, kw_generator_new(s, 3));
    kw_normal__ex(s, columns, 0, 1, kw_generator_new(s, 3));
    cr_expect(same(rows, columns));
}

/* The large draw is shared among threads, and the small ones are not. */
Test(generator, a_large_draw_is_the_small_ones_in_a_row) {
    enum { PIECES = 256, PIECE = 1024 };
    kw_object *g = kw_generator_new(s, 5);
    kw_tensor *pieces[PIECES];
    for (int i = 0; i < PIECES; i++) pieces[i] = kw_rand_generator(s, KW_INTS(PIECE), g);
    kw_tensor *whole = kw_rand_generator(s, KW_INTS(PIECES * PIECE), kw_generator_new(s, 5));
    cr_expect(same(whole, kw_cat(s, (kw_tensors){pieces, PIECES})));
}

enum { THREADS = 4, TURNS = 20000 };

static void *reserve_blocks(void *sum_of_offsets) {
    kw_scope scope = kw_scope_open();
    for (int i = 0; i < TURNS; i++) *(uint64_t *)sum_of_offsets += kw_generator_advance(&scope, NULL, 1).offset;
    kw_scope_close(&scope);
    return NULL;
}

Test(generator, threads_get_each_block_once) {
    pthread_t threads[THREADS];
    uint64_t sums[THREADS] = {0}, sum = 0, n = THREADS * TURNS;
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, reserve_blocks, &sums[i]);
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        sum += sums[i];
    }
    cr_expect_eq(sum, n * (n - 1) / 2);
}

Test(generator, another_object_is_refused) {
    kw_generator_seed(s, (kw_object *)kw_graph_new(s), 1);
    EXPECT_ERROR(KW_INVALID, "Generator", "Graph");
}

static uint64_t seed_of_a_child(void) {
    int ends[2];
    uint64_t seed = 0;
    cr_assert_eq(pipe(ends), 0);
    if (fork() == 0) _exit(write(ends[1], &(uint64_t){kw_generator_state(s, NULL).seed}, sizeof seed) < 0);
    cr_assert_eq(read(ends[0], &seed, sizeof seed), sizeof seed);
    return seed;
}

Test(seeding, each_process_has_its_own_seed_until_one_is_set, .init = open_scope, .fini = close_scope) {
    kw_start(s, NULL);
    uint64_t own = kw_generator_state(s, NULL).seed;
    cr_expect_neq(seed_of_a_child(), own);
    kw_generator_seed(s, NULL, 7);
    cr_expect_eq(seed_of_a_child(), 7);
}
