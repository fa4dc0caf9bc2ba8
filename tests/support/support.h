/* What the Criterion suites share. Each test runs in a process of its own:
 *     TestSuite(views, .init = start_runtime, .fini = close_scope); */
#pragma once

#include <criterion/criterion.h>
#include <keyway/plugin.h>

/* The test's scope. */
extern kw_scope *s;

void open_scope(void);
void close_scope(void); /* Fails the test if the scope has an error. */

/* These open the scope, and start with the build's plugins. */
void start_runtime(void);
void start_with_config(const char *text);         /* Leaves any error in the scope. */
void start_with_plugin(void (*init)(kw_scope *)); /* And one more, called "test". */

/* A runtime with two devices whose memory is the heap's. */
kw_backend heap_backend(const char *name, const char *key);

/* A path in a folder that is removed when the scope closes; and a file written there. */
const char *scratch_path(const char *name);
const char *scratch_file(const char *name, const void *bytes, size_t n);

/* Runs a shell command. `output` has both its streams. */
typedef struct shell_result {
    int status;
    const char *output;
} shell_result;

shell_result shell(const char *format, ...) KW_PRINTF(1);

/* A host tensor of the numbers given, in row-major order. A complex element takes two. */
kw_tensor *tensor_of(kw_dtype dtype, kw_ints sizes, kw_floats numbers);
#define NUMBERS(...) KW_ARRAY_OF(kw_floats, const double, __VA_ARGS__)
#define TENSOR(dtype, sizes, ...) tensor_of(dtype, sizes, NUMBERS(__VA_ARGS__))
#define VECTOR(...) TENSOR(KW_FLOAT32, KW_INTS(NUMBERS(__VA_ARGS__).n), __VA_ARGS__)

/* These say what differs, or give NULL. NaN equals NaN. `tolerance` is both relative and absolute. */
const char *numbers_differ(kw_tensor *got, kw_floats want, double tolerance);
const char *tensors_differ(kw_tensor *got, kw_tensor *want, double tolerance); /* Dtypes and sizes too. */
const char *error_differs(kw_status kind, kw_names words);                     /* Clears the error. */
const char *text_lacks(const char *text, kw_names words);

#define EXPECT_NO_DIFFERENCE(difference)                                                                               \
    do {                                                                                                               \
        const char *why_ = difference;                                                                                 \
        cr_expect_null(why_, "%s", why_);                                                                              \
    } while (0)
#define EXPECT_OK() cr_assert(kw_ok(s), "%s", kw_error_message(s))
#define EXPECT_NUMBERS(t, ...) EXPECT_NO_DIFFERENCE(numbers_differ(t, NUMBERS(__VA_ARGS__), 0))
#define EXPECT_NEAR(t, tolerance, ...) EXPECT_NO_DIFFERENCE(numbers_differ(t, NUMBERS(__VA_ARGS__), tolerance))
#define EXPECT_TENSOR(got, want, tolerance) EXPECT_NO_DIFFERENCE(tensors_differ(got, want, tolerance))
#define EXPECT_ERROR(kind, ...) EXPECT_NO_DIFFERENCE(error_differs(kind, KW_NAMES(__VA_ARGS__)))
#define EXPECT_TEXT(text, ...) EXPECT_NO_DIFFERENCE(text_lacks(text, KW_NAMES(__VA_ARGS__)))
