"""What C has and PyTorch keeps elsewhere: subclasses, tracers and control flow."""

import copy
import pickle

import keyway
import pytest
from keyway._subclasses import CommTensor, TwoTensor
from keyway._subclasses.functional_tensor import dispatch_functionalize
from keyway.utils._python_dispatch import TorchDispatchMode


def names(graph):
    return [op.__name__.partition(".")[0] for op in graph.operators]


def test_two_tensors_compute_on_both_halves_and_copy():
    two = pickle.loads(pickle.dumps(TwoTensor(keyway.ones(2), keyway.zeros(2)))) + 1
    assert type(two) is TwoTensor and (two.a.tolist(), copy.deepcopy(two).b.tolist()) == ([2, 2], [1, 1])


def test_hidden_elements_get_no_gradient():
    data = keyway.tensor([1.0, keyway.nan, 3.0], requires_grad=True)
    mean = keyway.masked.as_masked_tensor(data, keyway.tensor([True, False, True])).mean()
    mean.to_tensor(0).backward()
    assert mean.get_data().item() == 2 and data.grad.tolist() == [0.5, 0, 0.5]


def test_a_comm_tensor_is_plain_after_its_first_use():
    waiting = CommTensor(keyway.ones(2))
    assert type(waiting) is CommTensor and type(waiting + 1) is keyway.Tensor


def test_the_functional_mode_hides_writes():
    def write(x):
        x.view(-1).add_(1)
        return x

    x = keyway.zeros(2)
    graph = keyway.make_fx(dispatch_functionalize(write))(x)
    assert "add" in names(graph) and graph(x).tolist() == [1, 1] and x.tolist() == [0, 0]


def test_the_tracer_keeps_composites_whole():
    x = keyway.ones(2, 2)
    assert names(keyway.jit.trace(lambda x: keyway.nn.functional.linear(x, x), x)) == ["linear"]
    table = keyway._decomp.get_decompositions([keyway.ops.aten.native_layer_norm])
    assert "rsqrt" in names(keyway.make_fx(lambda x: keyway.layer_norm(x, [2]), table)(x))


def test_aot_traces_once_for_each_kind_of_argument():
    function = keyway._functorch.aot_autograd.aot_function(lambda x, power: {"y": (x**power).sum()})
    for size, power in ((2, 3), (2, 3), (2, 2), (3, 2)):
        x = keyway.full([size], 2.0, requires_grad=True)
        function(x, power)["y"].backward()
        assert x.grad.tolist() == [power * 2 ** (power - 1)] * size
    assert len(function.graphs) == 3


def branch(x, y):
    return keyway.cond(x.sum() > 0, lambda x: x + y, lambda x: x * y, [x])


def test_both_branches_are_traced_with_what_they_capture():
    graph = keyway.make_fx(branch)(keyway.ones(1), keyway.ones(1))
    assert [graph(keyway.tensor([x]), keyway.tensor([5.0])).item() for x in (2.0, -2.0)] == [7, -10]
    assert keyway.vmap(branch)(keyway.tensor([2.0, -2.0]), keyway.tensor([5.0, 3.0])).tolist() == [7, -6]


@pytest.mark.parametrize("mode", ["real", "fake"])
def test_a_loop_is_traced_whole(mode):
    def double_until(x, limit):
        return keyway.while_loop(lambda x: x < limit, lambda x: (x * 2,), [x])[0]

    graph = keyway.make_fx(double_until, tracing_mode=mode)(keyway.tensor(1.0), keyway.tensor(3.0))
    assert graph(keyway.tensor(3.0), keyway.tensor(100.0)).item() == 192


@pytest.mark.parametrize("key", [name for name, _ in keyway._C.describe_keys() if "CPU" in name or "Func" in name])
def test_no_included_key_crashes_a_call(key):
    try:
        with keyway.library.include_key(key):
            y = (keyway.ones(2) + 1).clone()
    except RuntimeError as error:
        assert key.removesuffix("CPU") in str(error)
    else:
        assert y.shape == (2,)


@pytest.mark.parametrize("forgotten", ["detach", "_unsafe_view", "permute", "cos", "sum", "expand"])
def test_a_hook_that_forgets_to_return_is_an_error(forgotten):
    class Forgetful(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return None if func._opname == forgotten else func(*args, **kwargs)

    x = keyway.ones(2, 2, 2, requires_grad=True)
    with pytest.raises(RuntimeError, match="gave None"), Forgetful():
        keyway.einsum("ijk->kji", x @ x[0].detach()).exp().sin().sum().backward()


def test_tensors_print_inside_transforms():
    seen = []
    keyway.vmap(keyway.func.grad(lambda x: seen.append(repr(x)) or x))(keyway.tensor([1.0, 2.0]))
    assert "GradTrackingTensor(lvl=2" in seen[0] and "tensor([1., 2.])" in seen[0]


def test_gradcheck_tells_a_wrong_derivative():
    class Wrong(keyway.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, grad: grad * 2.1)

    x = keyway.randn(3, dtype=keyway.float64, requires_grad=True)
    assert keyway.autograd.gradgradcheck(keyway.sin, x)
    assert not keyway.autograd.gradcheck(Wrong.apply, x, raise_exception=False)


def test_synonyms_write_in_place_as_their_operators_do():
    assert keyway.tensor([1.0, 3.0]).greater_(2).tolist() == [0, 1]
    assert keyway.tensor(2.0).to_sparse().to_dense().item() == 2
