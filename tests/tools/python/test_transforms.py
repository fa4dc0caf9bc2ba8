import keyway
import pytest
from keyway import func
from keyway.nn.attention.flex_attention import create_block_mask, flex_attention


def test_a_custom_function_and_a_hook_shape_the_gradient():
    class Scale(keyway.autograd.Function):
        @staticmethod
        def forward(ctx, x, by):
            ctx.save_for_backward(x)
            ctx.by = by
            return x * x * by

        @staticmethod
        def backward(ctx, grad):
            return grad * 2 * ctx.saved_tensors[0] * ctx.by, None

    x = keyway.tensor([1.0, 2.0], requires_grad=True)
    x.register_hook(lambda grad: grad + 1)
    Scale.apply(x, 3).sum().backward()
    assert x.grad.tolist() == [7, 13]


def test_transforms_nest_over_trees():
    def loss(parameters, x):
        return (parameters["w"] * x).sum() ** 2

    w, xs = keyway.tensor([1.0, 2.0]), keyway.eye(2)
    assert func.vmap(func.grad(loss), in_dims=(None, 0))({"w": w}, xs)["w"].tolist() == [[2, 0], [0, 4]]
    assert func.hessian(lambda x: (x**3).sum())(w).tolist() == [[6, 0], [0, 12]]
    assert func.jvp(lambda x: x * x, (w,), (w,))[1].tolist() == [2, 8]


def test_autocast_lowers_a_product():
    x = keyway.ones(2, 2)
    with keyway.autocast("cpu"):
        assert (x @ x).dtype is keyway.bfloat16
    assert (x @ x).dtype is keyway.float32


@pytest.mark.parametrize("mode", ["real", "fake"])
def test_make_fx_records_a_functional_graph(mode):
    graph = keyway.make_fx(func.functionalize(lambda x: {"y": x.neg().add_(1)}), tracing_mode=mode)(keyway.ones(2))
    assert list(map(str, graph.operators)) == ["aten.neg.default", "aten.add.Tensor"]
    assert graph(keyway.tensor([3.0, 4.0]))["y"].tolist() == [-2, -3]


def test_flex_attention_agrees_with_its_formula():
    q, k, v = (keyway.randn(1, 2, 9, 4, requires_grad=True) for _ in range(3))
    slopes, at = keyway.tensor([0.5, 0.25]), keyway.arange(9)
    causal = create_block_mask(lambda b, h, i, j: i >= j, None, None, 9, 9)
    got = flex_attention(q, k, v, lambda score, b, h, i, j: score + slopes[h] * (j - i), causal)
    distance = at - at[:, None]
    want = (q @ k.mT / 2 + slopes[:, None, None] * distance).masked_fill(distance > 0, -float("inf")).softmax(-1) @ v
    assert keyway.allclose(got, want, atol=1e-5)
    for ours, theirs in zip(*(keyway.autograd.grad(y.square().sum(), (q, k, v)) for y in (got, want)), strict=True):
        assert keyway.allclose(ours, theirs, atol=1e-4)


def test_a_nested_tensor_computes_and_flattens():
    x = keyway.nested.nested_tensor([[[1.0], [2.0]], [[3.0]]], layout=keyway.jagged) * 2
    assert x.is_nested and x.offsets().tolist() == [0, 2, 3] and x.values().tolist() == [[2], [4], [6]]
    names, context = x.__tensor_flatten__()
    again = type(x).__tensor_unflatten__({name: getattr(x, name) for name in names}, context, None, None)
    assert [part.tolist() for part in again.unbind()] == [[[2], [4]], [[6]]]
    by_lengths = keyway.nested.nested_tensor_from_jagged(x.values(), lengths=keyway.tensor([1, 2]))
    assert keyway.nested.to_padded_tensor(by_lengths, 0).tolist() == [[[2], [0]], [[4], [6]]]
