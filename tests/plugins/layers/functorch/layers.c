/* The transforms among the other layers. */
#include "functions.h"

#include <keyway/autocast.h>
#include <keyway/autograd.h>

TestSuite(with_layers, .fini = close_scope);

FUNCTION(affine) {
    return kw_linear_ex(s, x, y, kw_ones(s, KW_INTS(2)));
}

FUNCTION(affine_sum) {
    return kw_sum(s, affine(s, x, y));
}

Test(with_layers, autocast_decides_by_the_samples_operator) {
    start_runtime();
    kw_tensor *weight = kw_ones(s, KW_INTS(2, 2));
    kw_set_autocast(s, KW_NO_DEVICE, KW_BFLOAT16);
    EXPECT_TENSOR(affine(s, kw_ones(s, KW_INTS(1, 2)), weight), TENSOR(KW_BFLOAT16, KW_INTS(1, 2), 3, 3), 0);
    kw_tensor *batch = call_with(mapped(closure_of(affine), 0, KW_UNMAPPED), kw_ones(s, KW_INTS(2, 1, 2)), weight);
    EXPECT_TENSOR(batch, TENSOR(KW_BFLOAT16, KW_INTS(2, 1, 2), 3, 3, 3, 3), 0);
    EXPECT_TENSOR(call_with(mapped(closure_of(kw_dot), 0, 0), weight, weight), VECTOR(2, 2), 0);
}

Test(with_layers, autocasts_casts_are_differentiated) {
    start_runtime();
    kw_tensor *weight = kw_set_requires_grad(s, kw_ones(s, KW_INTS(2, 2)), true);
    kw_set_autocast(s, KW_NO_DEVICE, KW_BFLOAT16);
    for (kw_func_kind kind = KW_FUNC_GRAD; kind <= KW_FUNC_JACFWD; kind++) {
        EXPECT_NUMBERS(call_with(kw_func_derivative(s, kind, closure_of(affine_sum), NULL), VECTOR(1, 1), weight), 2,
                       2);
    }
}

FUNCTION(energy) {
    kw_tensor *z = kw_complex(s, x, y);
    return kw_sum(s, kw_real(s, kw_mul(s, z, kw_conj(s, z))));
}

Test(with_layers, the_reference_order_gives_the_same_values) {
    start_with_config("[keys]\npriority = reference\n");
    kw_closure f = mapped(closure_of(energy), 0, 0);
    kw_tensor *x = kw_set_requires_grad(s, VECTOR(1, 2), true), *y = VECTOR(3, 4);
    kw_backward(s, kw_sum(s, call_with(f, x, y)));
    EXPECT_NUMBERS(kw_tensor_grad(s, x), 2, 4);
    EXPECT_NUMBERS(call_with(kw_func_jacrev(s, f, NULL), x, y), 2, 0, 0, 4);
    EXPECT_NUMBERS(call_with(mapped(kw_func_hessian(s, closure_of(energy), NULL), 0, 0), x, y), 2, 2);
}

Test(with_layers, an_order_that_hides_history_is_refused) {
    start_with_config("[keys]\npriority = Autograd, FuncTorchVmapMode\n");
    call_with(mapped(closure_of(kw_mul), 0, 0), VECTOR(1), VECTOR(2));
    EXPECT_ERROR(KW_UNSUPPORTED, "FuncTorchVmapMode above Autograd", "priority");
}

Test(with_layers, a_disabled_key_names_the_setting) {
    start_with_config("[keys]\ndisable = FuncTorchBatched\n");
    call_with(mapped(closure_of(kw_mul), 0, 0), VECTOR(1), VECTOR(2));
    EXPECT_ERROR(KW_UNSUPPORTED, "FuncTorchBatched", "disable");
}
