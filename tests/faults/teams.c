/* For the thread sanitizer: a network's kernels, each on a team of threads, in every format of weights and on the Lazy
 * key, called from two threads at once. The sanitizer cannot see how GCC's OpenMP orders its threads, so this program
 * stands in for OpenMP with plain ones. */
#include <keyway/keyway.h>
#include <keyway/quantize.h>
#include <keyway/tracing.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

#define EXPORTED __attribute__((visibility("default")))
#define MODEL BUILD_DIR "/tests/faults/network.pt2"

enum { WIDTH = 256, CHANNELS = 32, SIDE = 32, N_CALLERS = 2, N_RUNS = 3 };

typedef struct member {
    void (*work)(void *);
    void *data;
    int number, team;
    pthread_t thread;
} member;

static _Thread_local const member *self;
static atomic_int n_teams;

static void *run_member(void *as) {
    self = as;
    self->work(self->data);
    return NULL;
}

EXPORTED void GOMP_parallel(void (*work)(void *), void *data, unsigned team, unsigned flags) {
    (void)flags;
    member members[team];
    atomic_fetch_add_explicit(&n_teams, 1, memory_order_relaxed);
    for (unsigned i = 0; i < team; i++) {
        members[i] = (member){work, data, (int)i, (int)team};
        pthread_create(&members[i].thread, NULL, run_member, &members[i]);
    }
    for (unsigned i = 0; i < team; i++) pthread_join(members[i].thread, NULL);
}

EXPORTED int omp_get_thread_num(void) {
    return self ? self->number : 0;
}

EXPORTED int omp_get_num_threads(void) {
    return self ? self->team : 1;
}

EXPORTED int omp_in_parallel(void) {
    return self != NULL;
}

/* Time stands still, or Keyway would find the teams slow and give them up. */
EXPORTED int clock_gettime(clockid_t clock, struct timespec *now) { /* NOLINT(readability-inconsistent-*) */
    (void)clock;
    *now = (struct timespec){1};
    return 0;
}

static kw_values network(kw_scope *s, kw_tensors inputs, void *parameters) {
    kw_tensors w = *(kw_tensors *)parameters;
    kw_ints one = KW_INTS(1);
    kw_tensor *image = kw_relu(s, kw_conv2d_ex(s, inputs.at[0], w.at[0], NULL, one, one, one, 1));
    image = kw_conv2d_ex(s, image, w.at[1], NULL, one, one, one, CHANNELS);
    kw_tensor *tokens = kw_gelu(s, kw_linear(s, kw_reshape(s, image, KW_INTS(-1, WIDTH)), w.at[2]));
    kw_tensor *heads = kw_view(s, kw_layer_norm(s, tokens, KW_INTS(WIDTH)), KW_INTS(1, 2, -1, 64));
    kw_tensor *mixed = kw_scaled_dot_product_attention(s, heads, heads, heads);
    kw_tensor *last = kw_narrow(s, kw_reshape(s, mixed, KW_INTS(-1, WIDTH)), 0, -1, 1);
    kw_value *scores = kw_alloc(s, 1, sizeof *scores);
    if (scores) *scores = kw_tensor_value(kw_linear(s, last, w.at[3]));
    return (kw_values){scores, scores != NULL};
}

static kw_tensor *image;

static void save_network(kw_scope *s) {
    const kw_ints sizes[] = {KW_INTS(CHANNELS, CHANNELS, 3, 3), KW_INTS(CHANNELS, 1, 3, 3), KW_INTS(WIDTH, WIDTH),
                             KW_INTS(8 * WIDTH, WIDTH)};
    kw_tensor *weights[KW_COUNT(sizes)];
    for (int i = 0; i < KW_COUNT(sizes); i++) weights[i] = kw_randn(s, sizes[i]);
    image = kw_randn(s, KW_INTS(1, CHANNELS, SIDE, SIDE));
    kw_procedure procedure = {network, &(kw_tensors){weights, KW_COUNT(weights)}};
    kw_graph_save(s, MODEL, kw_jit_trace(s, procedure, KW_TENSORS(image), NULL), NULL);
}

/* Gives the model back if all went well. */
static void *call_model(void *shared) {
    const kw_model *model = shared;
    kw_scope scope = kw_scope_open(), *s = &scope;
    kw_tensor *input = kw_to_device(s, image, model->device, KW_FLOAT32);
    for (int run = 0; run < N_RUNS && kw_ok(s); run++) {
        kw_tensor *scores = kw_dict_get(s, kw_model_run(s, model, KW_DICT({NULL, input})), "output_0");
        KW_CHECK(s, kw_item(s, kw_all(s, kw_isfinite(s, scores))).i, "the scores are not finite");
    }
    bool passed = kw_ok(s);
    if (!passed) printf("# %s\n", kw_error_message(s));
    kw_scope_close(s);
    return passed ? shared : NULL;
}

static void call_from_threads(kw_scope *s, const char *path, const char *device) {
    kw_model *model = kw_model_load(s, path, kw_parse_device(s, device));
    if (!model) return;
    n_teams = 0;
    pthread_t callers[N_CALLERS];
    for (int i = 0; i < N_CALLERS; i++) pthread_create(&callers[i], NULL, call_model, model);
    for (int i = 0; i < N_CALLERS; i++) {
        void *passed;
        pthread_join(callers[i], &passed);
        KW_CHECK(s, passed, "%s failed on %s", path, device);
    }
    printf("# %s on %s: %d teams\n", path, device, n_teams);
    KW_CHECK(s, n_teams >= 4 * N_RUNS * N_CALLERS, "%s ran only %d teams on %s", path, n_teams, device);
}

int main(void) {
    kw_scope scope = kw_scope_open(), *s = &scope;
    kw_start(s,
             &(kw_start_options){.config = "/dev/null", .settings = KW_NAMES("runtime.threads=3", "lazy.device=cpu")});
    save_network(s);
    call_from_threads(s, MODEL, "cpu");
    call_from_threads(s, MODEL, "lazy");
    for (kw_weight_format format = KW_BF16_WEIGHTS; format <= KW_INT4_WEIGHTS; format++) {
        const char *path = kw_format(s, "%s.%d", MODEL, format);
        kw_quantize_file(s, MODEL, path, &(kw_quantize_options){sizeof(kw_quantize_options), format, KW_INT8_PRODUCTS});
        call_from_threads(s, path, "cpu");
    }
    bool failed = !kw_ok(s);
    if (failed) puts(kw_error_message(s));
    kw_scope_close(s);
    return failed;
}
