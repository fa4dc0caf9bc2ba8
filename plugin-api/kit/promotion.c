/* Type promotion. */
#include <keyway/shapes.h>

static _Thread_local kw_dtype default_dtype = KW_FLOAT32;
static bool was_ever_set; /* Until then, nobody pays for finding the thread's own. */

kw_dtype kw_default_dtype(void) {
    return __atomic_load_n(&was_ever_set, __ATOMIC_RELAXED) ? default_dtype : KW_FLOAT32;
}

static void restore_default_dtype(void *before) {
    default_dtype = (kw_dtype)(intptr_t)before;
}

void kw_set_default_dtype(kw_scope *s, kw_dtype dtype) {
    if (dtype == kw_default_dtype() ||
        !KW_CHECK(s, kw_dtype_exists(dtype) && kw_dtype_kind(dtype) == KW_KIND_FLOAT && kw_dtype_size(dtype) > 1,
                  "the default dtype must be a float, not %s", kw_dtype_name(dtype)))
        return;
    __atomic_store_n(&was_ever_set, true, __ATOMIC_RELAXED);
    kw_defer(s, restore_default_dtype, (void *)(intptr_t)default_dtype); /* NOLINT(performance-no-int-to-ptr) */
    if (kw_ok(s)) default_dtype = dtype;
}

kw_dtype kw_promote_types(kw_dtype a, kw_dtype b) {
    if (a == b || b == KW_NO_DTYPE) return a;
    if (a == KW_NO_DTYPE) return b;
    if (kw_dtype_kind(a) != kw_dtype_kind(b)) {
        kw_dtype higher = kw_dtype_kind(a) > kw_dtype_kind(b) ? a : b;
        return higher == KW_COMPLEX64 && (a == KW_FLOAT64 || b == KW_FLOAT64) ? KW_COMPLEX128 : higher;
    }
    kw_dtype larger = kw_dtype_size(a) >= kw_dtype_size(b) ? a : b;
    if (kw_dtype_kind(a) == KW_KIND_INTEGER && kw_dtypes[a].is_signed != kw_dtypes[b].is_signed) {
        static const kw_dtype holding_unsigned[] = {[1] = KW_INT16, [2] = KW_INT32, [4] = KW_INT64, [8] = KW_FLOAT64};
        size_t unsigned_size = kw_dtype_size(kw_dtypes[a].is_signed ? b : a);
        return unsigned_size == kw_dtype_size(larger) ? holding_unsigned[unsigned_size] : larger;
    }
    /* Of two floats of one size, neither holds the other. */
    return kw_dtype_kind(a) == KW_KIND_FLOAT && kw_dtype_size(a) == kw_dtype_size(b) ? KW_FLOAT32 : larger;
}

/* The weaker class of operands matters only if its kind is higher. */
static kw_dtype combine(kw_dtype strong, kw_dtype weak) {
    if (strong == KW_NO_DTYPE) return weak;
    if (weak == KW_NO_DTYPE || kw_dtype_kind(weak) <= kw_dtype_kind(strong)) return strong;
    if (kw_dtype_kind(strong) != KW_KIND_FLOAT || kw_dtype_kind(weak) != KW_KIND_COMPLEX) return weak;
    return strong == KW_FLOAT64 ? KW_COMPLEX128 : KW_COMPLEX64;
}

kw_dtype kw_result_type(kw_values operands) {
    kw_dtype real = kw_default_dtype();
    const kw_dtype number_of_kind[] = {KW_BOOL, KW_INT64, real, real == KW_FLOAT64 ? KW_COMPLEX128 : KW_COMPLEX64};
    enum { DIMENSIONED, ZERO_DIM, NUMBER };
    kw_dtype classes[] = {KW_NO_DTYPE, KW_NO_DTYPE, KW_NO_DTYPE};
    for (int64_t i = 0; i < operands.n; i++) {
        kw_value v = operands.at[i];
        if (kw_is_number(v)) classes[NUMBER] = kw_promote_types(classes[NUMBER], number_of_kind[v.tag - KW_TAG_BOOL]);
        for (int64_t j = 0; j < kw_tensor_count(v); j++) {
            const kw_tensor *t = kw_tensor_at(v, j);
            if (!t) continue;
            bool is_number = t->flags & KW_IS_WRAPPED_NUMBER;
            kw_dtype *so_far = &classes[is_number ? NUMBER : t->dim == 0 ? ZERO_DIM : DIMENSIONED];
            *so_far = kw_promote_types(*so_far, is_number ? number_of_kind[kw_dtype_kind(t->dtype)] : t->dtype);
        }
    }
    return combine(classes[DIMENSIONED], combine(classes[ZERO_DIM], classes[NUMBER]));
}
