/* The text of a program: the host's constants, the language's prelude, the common parts, and one kernel. */
#include "../lowbit.h"
#include "io/text_stream.h"
#include "programs.h"
#include "texts.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    INTEGER = 1 << KW_INT64,
    SINGLE = 1 << KW_FLOAT32,
    REAL = SINGLE | 1 << KW_FLOAT64,
    ORDERED = INTEGER | REAL,
    ANY = ORDERED | 1 << KW_COMPLEX64 | 1 << KW_COMPLEX128
};

static const struct {
    const char *name;
    int types;
    const char *parts[4];
} kernels[GPU_N_KERNELS] = {
    [GPU_ARG_REDUCE] = {"arg_reduce", ORDERED, {folds_cl, arg_reduce_cl}},
    [GPU_ATTENTION] = {"attention", SINGLE, {folds_cl, tiles_cl, attention_cl}},
    [GPU_BATCH_NORM] = {"batch_norm", REAL, {batch_norm_cl}},
    [GPU_COPY] = {"copy", INTEGER, {copy_cl}},
    [GPU_FEW_ROWS_PRODUCT] = {"few_rows", SINGLE, {evaluate_cl, tiles_cl, weights_cl, few_rows_cl}},
    [GPU_FORMULA] = {"formula", SINGLE, {evaluate_cl, formula_cl}},
    [GPU_MAP] = {"map", ANY, {evaluate_cl, map_cl}},
    [GPU_MATMUL] = {"matmul", ANY, {tiles_cl, matmul_cl}},
    [GPU_MAX_POOL] = {"max_pool", REAL, {max_pool_cl}},
    [GPU_NORM] = {"norm_lanes", REAL, {folds_cl, norm_cl}},
    [GPU_REDUCE] = {"reduce", ANY, {folds_cl, reduce_cl}},
    [GPU_SCAN] = {"scan", ANY, {folds_cl, scan_cl}},
    [GPU_SCATTER] = {"scatter", ANY, {folds_cl, scatter_cl}},
    [GPU_SEQUENCE] = {"sequence", INTEGER, {sequence_cl}},
    [GPU_SOFTMAX] = {"softmax", REAL, {folds_cl, softmax_cl}},
    [GPU_SORT] = {"sort", ORDERED, {sort_cl}},
    [GPU_TRANSPOSE] = {"transpose", INTEGER, {tiles_cl, transpose_cl}},
    [GPU_WIDEN] = {"widen", SINGLE, {tiles_cl, weights_cl, widen_cl}},
};

const char *gpu_kernel_name(gpu_kernel kernel) {
    return kernels[kernel].name;
}

bool gpu_kernel_has_type(gpu_kernel kernel, kw_dtype type) {
    return (kernels[kernel].types >> type & 1) != 0;
}

static void write_dtypes(FILE *to) {
    uint64_t sizes = 0; /* Less one, in four bits each. */
    for (kw_dtype dtype = 0; dtype <= KW_BFLOAT16; dtype++) {
        if (!kw_dtype_exists(dtype)) continue;
        sizes |= (uint64_t)(kw_dtype_size(dtype) - 1) << 4 * dtype;
        fputs("#define KW_", to);
        for (const char *letter = kw_dtype_name(dtype); *letter; letter++) fputc(toupper(*letter), to);
        fprintf(to, " %d\n", dtype);
    }
    fprintf(to, "#define DTYPE_SIZE(dtype) ((int)(%#" PRIx64 "UL >> 4 * (dtype) & 15) + 1)\n", sizes);
}

/* CUDA has none of <math.h>'s constants, and OpenCL has them only with float64. */
static void write_constants(FILE *to, const gpu_device *device) {
#define CONSTANT(name)                                                                                                 \
    { #name, name }
    static const struct {
        const char *name;
        double value;
    } reals[] = {CONSTANT(M_2_SQRTPI), CONSTANT(M_LN2),     CONSTANT(M_LOG10E), CONSTANT(M_LOG2E),
                 CONSTANT(M_PI_2),     CONSTANT(M_SQRT1_2), CONSTANT(M_SQRT2)},
      integers[] = {CONSTANT(KW_REDUCE_SUM),   CONSTANT(KW_REDUCE_PRODUCT), CONSTANT(KW_REDUCE_MAX),
                    CONSTANT(KW_REDUCE_MIN),   CONSTANT(KW_REDUCE_REPLACE), CONSTANT(LOWBIT_GROUP),
                    CONSTANT(LOWBIT_INT4_ZERO)};
#undef CONSTANT
    for (int i = 0; i < KW_COUNT(integers); i++)
        fprintf(to, "#define %s %d\n", integers[i].name, (int)integers[i].value);
    for (int i = 0; i < KW_COUNT(reals); i++) {
        /* As an integer and a power of two, which no locale writes differently. */
        fprintf(to, "#undef %s\n#define %s 0x%" PRIx64 "p-60\n", reals[i].name, reals[i].name,
                (uint64_t)ldexp(reals[i].value, 60));
    }
    fprintf(to, "#define GROUP %d\n#define HAS_FLOAT64 %d\n", device->group_size, device->has_float64);
}

static void write_variant(FILE *to, const gpu_variant *variant) {
    fprintf(to, "#define TYPE %d\n#define IS_PACKED %d\n", variant->type, variant->is_packed);
    if (!variant->is_specialised) return;
    fprintf(to, "#define FIXED_CODE %" PRId64 "\n#define FIXED_VIA %" PRId64 "\n", variant->code, variant->via);
    fprintf(to, "#define FIXED_DTYPES %" PRId64 "\n#define FIXED_STEPS %" PRId64 "\n", variant->dtypes, variant->steps);
    fprintf(to, "#define FIXED_TEAM_SIZE %" PRId64 "\n", variant->team_size);
}

static bool evaluates(const gpu_variant *variant, int expression) {
    bool found = variant->kernel == GPU_MAP && (!variant->is_specialised || expression == variant->code);
    for (int64_t i = 0; i < variant->n_formula_steps; i++) found |= variant->formula[i].expression == expression;
    return found;
}

static void write_formula(FILE *to, const gpu_variant *variant) {
    fputs("#define FORMULA const T y0 = x1;", to);
    for (int i = 1; i <= variant->n_formula_steps; i++) {
        const gpu_step *step = &variant->formula[i - 1];
        fprintf(to, " \\\n const T y%d = rounded(evaluate(%d", i, step->expression);
        for (int k = 0; k < KW_MAX_OPERANDS; k++) {
            if (step->sources[k] > 0) fprintf(to, ", x%d", step->sources[k]);
            if (step->sources[k] < 0) fprintf(to, ", y%d", i + step->sources[k]);
            if (step->sources[k] == 0) fprintf(to, ", float_from_bits(%" PRIu32 "U)", step->numbers[k]);
        }
        fprintf(to, "), %d);", step->dtype);
    }
    fprintf(to, " return y%" PRId64 ";\n", variant->n_formula_steps);
}

static void write_expressions(FILE *to, const gpu_variant *variant) {
    kw_kind kind = kw_dtype_kind(variant->type);
    if (kind == KW_KIND_COMPLEX) fputs(complex_cl, to);
    fputs(kind == KW_KIND_COMPLEX ? complex_h : kind == KW_KIND_FLOAT ? real_h : integer_h, to);
    fputs("#define EXPRESSIONS", to);
    for (int i = 0; i < gpu_n_expressions; i++) {
        const char *text = gpu_expression_text(i, variant->type);
        if (text && evaluates(variant, i)) fprintf(to, " \\\n case %d: return %s;", i, text);
    }
    fputs("\n#define DIVIDES(expression) (false", to);
    for (int i = 0; i < gpu_n_expressions; i++) {
        if (kw_expression_divides(i)) fprintf(to, " || (expression) == %d", i);
    }
    fputs(")\n", to);
}

static void write_program(FILE *to, const gpu_device *device, const gpu_variant *variant) {
    write_dtypes(to);
    write_constants(to, device);
    write_variant(to, variant);
    fputs(device->driver->language == GPU_CUDA_C ? cuda_cl : opencl_cl, to);
    fputs(plan_h, to);
    fputs(lanes_cl, to);
    fputs(elements_cl, to);
    const char *const *parts = kernels[variant->kernel].parts;
    if (*parts == evaluate_cl) write_expressions(to, variant);
    if (*parts == evaluate_cl && variant->kernel != GPU_MAP) write_formula(to, variant);
    for (int i = 0; i < KW_COUNT(kernels->parts) && parts[i]; i++) fputs(parts[i], to);
}

const char *gpu_source(kw_scope *s, const gpu_device *device, const gpu_variant *variant) {
    text_stream stream;
    open_text_stream(s, &stream);
    if (stream.file) write_program(stream.file, device, variant);
    return close_text_stream(s, &stream);
}
