/* Every transform, and every pair of them, against loops and finite differences. */
#include "functions.h"

#include <keyway/autograd.h>

TestSuite(nesting, .init = start_runtime, .fini = close_scope);

#define FOR_EACH_PROGRAM(p) for (const program *(p) = programs; (p) < programs + n_programs; (p)++)

typedef kw_closure jacobian(kw_scope *, kw_closure, const kw_func_options *);
static jacobian *const jacobians[] = {kw_func_jacrev, kw_func_jacfwd};

Test(nesting, vmap_is_a_loop_with_either_input_mapped) {
    FOR_EACH_PROGRAM(p) {
        kw_closure f = closure_of(p->f);
        kw_tensor *xs = numbers(KW_INTS(4, 2, 3)), *ys = numbers(KW_INTS(4, 2, 3)), *one = numbers(KW_INTS(2, 3));
        EXPECT_SAME(p->what, call_with(mapped(f, 0, 0), xs, ys), call_with(looped(f, true, true), xs, ys), 1e-12);
        EXPECT_SAME(p->what, call_with(mapped(f, 0, KW_UNMAPPED), xs, one), call_with(looped(f, true, false), xs, one),
                    1e-12);
        EXPECT_SAME(p->what, call_with(mapped(f, KW_UNMAPPED, 0), one, ys), call_with(looped(f, false, true), one, ys),
                    1e-12);
    }
    cr_expect_eq(kw_vmap_loop_count(s), 0);
}

Test(nesting, vmap_of_no_samples_has_the_sizes) {
    FOR_EACH_PROGRAM(p) {
        kw_closure f = mapped(closure_of(p->f), 0, 0);
        kw_tensor *one = numbers(KW_INTS(1, 2, 3)), *none = numbers(KW_INTS(0, 2, 3));
        EXPECT_SAME(p->what, call_with(f, none, none), kw_narrow(s, call_with(f, one, one), 0, 0, 0), 0);
    }
}

Test(nesting, vmap_of_vmap) {
    FOR_EACH_PROGRAM(p) {
        kw_closure f = closure_of(p->f);
        kw_tensor *xs = numbers(KW_INTS(2, 2, 3)), *ys = numbers(KW_INTS(2, 2, 3));
        kw_closure every_pair = mapped(mapped(f, KW_UNMAPPED, 0), 0, KW_UNMAPPED);
        kw_closure loops = looped(looped(f, false, true), true, false);
        EXPECT_SAME(p->what, call_with(every_pair, xs, ys), call_with(loops, xs, ys), 1e-12);
    }
}

Test(nesting, first_derivatives) {
    FOR_EACH_PROGRAM(p) {
        kw_closure f = closure_of(p->f);
        kw_tensor *x = numbers(KW_INTS(2, 3)), *y = numbers(KW_INTS(2, 3));
        kw_tensor *want = call_with(differenced(f), x, y);
        for (int i = 0; i < 2; i++) EXPECT_SAME(p->what, call_with(jacobians[i](s, f, NULL), x, y), want, 1e-6);
    }
    cr_expect_eq(kw_vmap_loop_count(s), 0);
}

Test(nesting, second_derivatives_in_all_four_orders) {
    FOR_EACH_PROGRAM(p) {
        kw_closure f = closure_of(p->f);
        kw_tensor *x = numbers(KW_INTS(2, 3)), *y = numbers(KW_INTS(2, 3));
        kw_tensor *want = call_with(differenced(kw_func_jacrev(s, f, NULL)), x, y);
        for (int i = 0; i < 4; i++) {
            kw_closure twice = jacobians[i / 2](s, jacobians[i % 2](s, f, NULL), NULL);
            EXPECT_SAME(kw_format(s, "%s, order %d", p->what, i), call_with(twice, x, y), want, 1e-6);
        }
        EXPECT_SAME(p->what, call_with(kw_func_hessian(s, f, NULL), x, y), want, 1e-6);
    }
}

Test(nesting, vmap_of_a_derivative) {
    FOR_EACH_PROGRAM(p) {
        kw_closure f = closure_of(p->f);
        kw_tensor *x = numbers(KW_INTS(2, 3)), *xs = numbers(KW_INTS(2, 2, 3)), *ys = numbers(KW_INTS(2, 2, 3));
        for (int i = 0; i < 2; i++) {
            kw_closure df = jacobians[i](s, f, NULL);
            EXPECT_SAME(p->what, call_with(mapped(df, 0, 0), xs, ys), call_with(looped(df, true, true), xs, ys), 1e-10);
            EXPECT_SAME(p->what, call_with(mapped(df, KW_UNMAPPED, 0), x, ys),
                        call_with(looped(df, false, true), x, ys), 1e-10);
        }
    }
}

Test(nesting, derivative_of_a_vmap) {
    FOR_EACH_PROGRAM(p) {
        kw_closure f = closure_of(p->f);
        kw_tensor *xs = numbers(KW_INTS(2, 2, 3)), *y = numbers(KW_INTS(2, 3));
        kw_tensor *want = call_with(differenced(looped(f, true, false)), xs, y);
        for (int i = 0; i < 2; i++) {
            EXPECT_SAME(p->what, call_with(jacobians[i](s, mapped(f, 0, KW_UNMAPPED), NULL), xs, y), want, 1e-6);
        }
    }
}

Test(nesting, ordinary_autograd_sees_through_them) {
    FOR_EACH_PROGRAM(p) {
        kw_closure f = mapped(kw_func_jacrev(s, closure_of(p->f), NULL), 0, KW_UNMAPPED);
        kw_tensor *xs = numbers(KW_INTS(1, 2, 3)), *y = numbers(KW_INTS(2, 3));
        kw_tensor *rows = kw_reshape(s, call_with(differenced(f), xs, y), KW_INTS(-1, 1, 2, 3));
        kw_tensor *want = kw_sum_dim_intlist(s, rows, KW_INTS(0));
        kw_backward(s, kw_sum(s, call_with(f, kw_set_requires_grad(s, xs, true), y)));
        EXPECT_SAME(p->what, kw_tensor_grad(s, xs), want, 1e-6);
    }
}

static kw_tensors add_captured(kw_scope *s, kw_tensors inputs, void *captured) {
    return kw_outputs(s, KW_TENSORS(kw_add(s, captured, inputs.at[0])));
}

/* x * d/dy (x + y), whose derivative is 1. With the two levels confused it would be 2. */
static kw_tensors times_inner_derivative(kw_scope *s, kw_tensors inputs, void *inner) {
    kw_tensor *x = inputs.at[0];
    kw_tensors slope = kw_apply(s, ((jacobian *)inner)(s, (kw_closure){add_captured, x}, NULL), KW_TENSORS(x));
    return kw_outputs(s, KW_TENSORS(kw_mul(s, x, kw_output(s, slope, 0))));
}

Test(nesting, perturbations_are_not_confused) {
    for (int i = 0; i < 4; i++) {
        kw_closure f = jacobians[i / 2](s, (kw_closure){times_inner_derivative, jacobians[i % 2]}, NULL);
        EXPECT_NUMBERS(call_with(f, TENSOR(KW_FLOAT32, KW_NO_INTS, 3), NULL), 1);
    }
}

FUNCTION(fourth_power) {
    return kw_pow_tensor_scalar(s, x, kw_int(4));
}

Test(nesting, third_derivative) {
    kw_closure f = closure_of(fourth_power);
    for (int i = 0; i < 3; i++) f = kw_func_grad(s, f, NULL);
    EXPECT_NUMBERS(call_with(mapped(f, 0, KW_UNMAPPED), VECTOR(1, 2), NULL), 24, 48);
}
