/* Tensors that hold one value throughout, or none yet. */
#include "aten.h"
#include "extents.h"
#include "make.h"
#include <keyway/ops.h>

static void fill_with(kw_scope *s, kw_tensor *t, kw_value number) {
    /* PyTorch lets a lone 16-bit float overflow to infinity. */
    bool is_lone_half = t->numel == 1 && kw_compute_dtype(t->dtype) != t->dtype;
    if (!aten_check_fits(s, number, is_lone_half ? KW_FLOAT64 : t->dtype)) return;
    kw_prim_map(s, t, KW_EXPR_COPY, t->dtype, KW_VALUES(number));
}

/* A factory's form: which of these it takes, in this order, before dtype, layout, device, pin_memory and
 * perhaps memory_format. */
typedef struct form {
    bool self, size, stride, value;
    kw_value constant; /* What it fills with if it takes no value; None leaves the memory as it is. */
} form;

static kw_dtype default_dtype(const kw_call *c, const form *f) {
    if (f->self) return kw_arg_tensor(c, 0)->dtype;
    return f->size && f->value ? kw_result_type(KW_VALUES(c->args[1])) : kw_default_dtype();
}

static void make(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const form *f = c->data;
    int dtype_at = f->self + f->size + f->stride + f->value;
    int format_at = dtype_at + 4;
    const kw_tensor *like = f->self && !f->size ? kw_arg_tensor(c, 0) : NULL;
    kw_ints sizes = like ? kw_sizes(like) : KW_NO_INTS;
    if (f->size) sizes = kw_arg_ints(c, f->self);

    int64_t room[KW_MAX_DIMS];
    const int64_t *strides = NULL;
    if (f->stride) {
        kw_ints given = kw_arg_ints(c, f->self + 1);
        if (!KW_CHECK(s, given.n == sizes.n, "the sizes %s and the strides %s differ in length", kw_ints_text(s, sizes),
                      kw_ints_text(s, given))) {
            return;
        }
        strides = given.at;
    } else if (format_at < c->n_args && kw_arg_given(c, format_at)) {
        strides = aten_strides_for(s, like, sizes, kw_arg_memory_format(c, format_at), room);
    } else if (like) {
        strides = aten_strides_for(s, like, sizes, KW_PRESERVE_FORMAT, room);
    }

    kw_dtype dtype = kw_arg_given(c, dtype_at) ? kw_arg_dtype(c, dtype_at) : default_dtype(c, f);
    kw_tensor *result = kw_tensor_new(s, kw_call_device(c), dtype, sizes, strides);
    kw_return(c, result);
    kw_value value = f->value ? c->args[dtype_at - 1] : f->constant;
    if (value.tag != KW_TAG_NONE && !c->shape_only) fill_with(s, result, value);
}

/* The second argument lists the dimensions from the outermost in memory. */
static void empty_permuted(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_ints sizes = kw_arg_ints(c, 0), order = kw_arg_ints(c, 1);
    int64_t *strides = kw_alloc(s, sizes.n, sizeof *strides), stride = 1;
    for (int64_t i = order.n - 1; i >= 0 && kw_ok(s); i--) {
        int64_t d = order.at[i];
        if (d < 0 || d >= sizes.n || strides[d] != 0) break;
        strides[d] = stride;
        stride = aten_checked_product(s, stride, sizes.at[d] > 1 ? sizes.at[d] : 1);
    }
    bool is_permutation = order.n == sizes.n;
    for (int64_t d = 0; d < sizes.n && kw_ok(s); d++) is_permutation &= strides[d] != 0;
    (void)KW_CHECK(s, is_permutation, "%s is no order of the dimensions of %s", kw_ints_text(s, order),
                   kw_ints_text(s, sizes));
    kw_return(c, kw_empty_strided_ex(s, sizes, (kw_ints){strides, sizes.n}, kw_arg_dtype(c, 2), kw_arg_layout(c, 3),
                                     kw_arg_device(c, 4), c->args[5]));
}

static void efficient_zeros(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_device device = kw_call_device(c);
    kw_dtype dtype = kw_arg_given(c, 1) ? kw_arg_dtype(c, 1) : kw_default_dtype();
    kw_ints sizes = kw_arg_ints(c, 0);
    /* A shell would take a size of -1 as ragged. */
    for (int64_t d = 0; d < sizes.n; d++) {
        if (!KW_CHECK(s, sizes.at[d] >= 0, "the sizes %s must not be negative", kw_ints_text(s, sizes))) return;
    }
    kw_tensor *zeros = kw_tensor_shell(s, &(kw_shell){sizeof(kw_shell), device.key, device, dtype, KW_STRIDED, sizes});
    kw_tensor_set_key(s, zeros, aten_keys.zero_tensor, true);
    kw_return(c, zeros);
}

/* A fill may write through an expanded tensor, but a primitive may not, so each element is named once. */
static kw_tensor *without_repeats(kw_scope *s, kw_tensor *t) {
    if (kw_is_contiguous(t)) return t;
    int64_t sizes[KW_MAX_DIMS];
    for (int64_t d = 0; d < t->dim; d++) sizes[d] = t->strides[d] == 0 && t->sizes[d] > 1 ? 1 : t->sizes[d];
    return kw_tensor_view(s, t, t->dtype, (kw_ints){sizes, t->dim}, t->strides, t->offset);
}

/* Also zero_, which takes no value. */
static void fill_(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_return(c, self);
    if (!c->shape_only) fill_with(s, without_repeats(s, self), c->n_args > 1 ? c->args[1] : kw_int(0));
}

static void fill(kw_call *c) {
    kw_return(c, kw_full_like(kw_call_scope(c), kw_arg_tensor(c, 0), c->args[1]));
}

static void zero(kw_call *c) {
    kw_return(c, kw_zeros_like(kw_call_scope(c), kw_arg_tensor(c, 0)));
}

static void fill_from_tensor(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_tensor *value = kw_arg_tensor(c, 1);
    if (!KW_CHECK(s, value->dim == 0, "the value must have no dimensions, but is %s", kw_tensor_text(s, value))) return;
    if (!kw_op_schema(c->op)->writes) return kw_return(c, kw_copy(s, kw_empty_like(s, self), value));
    kw_return(c, kw_copy_(s, self, value->storage == self->storage ? kw_clone(s, value) : value));
}

#define FACTORY(name, ...) LOWERED(name, make, (&(const form){__VA_ARGS__}))
#define OF(number) .constant = {.tag = KW_TAG_INT, .i = (number)}

/* clang-format off */
ATEN_RULES(FACTORY("empty.memory_format", .size = true),
           FACTORY("zeros", .size = true, OF(0)),
           FACTORY("ones", .size = true, OF(1)),
           FACTORY("full", .size = true, .value = true),
           FACTORY("empty_like", .self = true),
           FACTORY("zeros_like", .self = true, OF(0)),
           FACTORY("ones_like", .self = true, OF(1)),
           FACTORY("full_like", .self = true, .value = true),
           FACTORY("new_empty", .self = true, .size = true),
           FACTORY("new_zeros", .self = true, .size = true, OF(0)),
           FACTORY("new_ones", .self = true, .size = true, OF(1)),
           FACTORY("new_full", .self = true, .size = true, .value = true),
           FACTORY("empty_strided", .size = true, .stride = true),
           FACTORY("new_empty_strided", .self = true, .size = true, .stride = true),
           FACTORY("scalar_tensor", .value = true),
           DECOMPOSED("empty_permuted", empty_permuted),
           METADATA("_efficientzerotensor", efficient_zeros),
           LOWERED("fill_.Scalar", fill_), DECOMPOSED("fill.Scalar", fill),
           LOWERED("zero_", fill_), DECOMPOSED("zero", zero),
           DECOMPOSED("fill_.Tensor", fill_from_tensor), DECOMPOSED("fill.Tensor", fill_from_tensor));
/* clang-format on */
