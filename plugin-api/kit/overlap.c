/* Tensors that share memory. */
#include <keyway/private/library.h>
#include <keyway/shapes.h>

size_t kw_byte_end(const kw_tensor *t) {
    int64_t last = t->offset;
    for (int32_t d = 0; d < t->dim; d++) last += (t->sizes[d] - 1) * t->strides[d];
    return (size_t)(last + 1) * kw_dtype_size(t->dtype);
}

bool kw_may_overlap(const kw_tensor *a, const kw_tensor *b) {
    return a->storage == b->storage && a->numel > 0 && b->numel > 0 && kw_byte_offset(a) < kw_byte_end(b) &&
           kw_byte_offset(b) < kw_byte_end(a);
}

static bool repeats_a_location(const kw_tensor *t) {
    for (int32_t d = 0; d < t->dim && !kw_is_contiguous(t); d++) {
        if (t->sizes[d] > 1 && t->strides[d] == 0) return true;
    }
    return false;
}

static bool clashes(const kw_tensor *target, const kw_tensor *input, bool same_is_fine) {
    if (input == target) return !same_is_fine;
    if (!kw_may_overlap(target, input) || !kw_is_dense(target) || !kw_is_dense(input)) return false;
    bool same = kw_byte_offset(target) == kw_byte_offset(input) && kw_byte_end(target) == kw_byte_end(input) &&
                kw_same_ints(kw_strides(target), kw_strides(input));
    return !(same && same_is_fine);
}

bool kw_check_writable(kw_scope *s, const kw_tensor *target, kw_values inputs, bool same_is_fine) {
    if (!KW_CHECK(s, !repeats_a_location(target),
                  "several elements of the written tensor %s share one location in "
                  "memory; clone it first",
                  kw_tensor_text(s, target))) {
        return false;
    }
    for (int64_t i = 0; i < inputs.n; i++) {
        for (int64_t j = 0; j < kw_tensor_count(inputs.at[i]); j++) {
            const kw_tensor *input = kw_tensor_at(inputs.at[i], j);
            if (!input || !clashes(target, input, same_is_fine)) continue;
            kw_fail(s, KW_INVALID, "the input %s overlaps the written tensor in memory; clone it first",
                    kw_tensor_text(s, input));
        }
    }
    return kw_ok(s);
}
