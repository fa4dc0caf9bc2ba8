/* The transforms among the other layers. */
#include "functions.h"

#include <keyway/autograd.h>

TestSuite(with_layers, .fini = close_scope);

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
