import keyway
import pytest
from keyway.overrides import TorchFunctionMode
from keyway.utils._python_dispatch import TorchDispatchMode

aten = keyway.ops.aten


def test_function_hooks_go_modes_then_children_then_left_to_right():
    order = []

    class Base(keyway.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            order.append(cls.__name__)
            return NotImplemented

    class Mode(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            order.append(func)
            return func(*args, **kwargs)

    left, right = type("Left", (Base,), {}), type("Right", (Base,), {})
    tensors = [keyway.ones(1).as_subclass(cls) for cls in (left, right, type("Child", (left,), {}))]
    with Mode(), pytest.raises(TypeError, match="no implementation"):
        keyway.cat(tensors)
    assert order == [keyway.cat, "Child", "Left", "Right"]


def test_an_exception_crosses_c_intact():
    raised, x = KeyError("mine"), keyway.ones(2, 2)

    class Failing(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            raise raised

    with pytest.raises(KeyError) as caught, Failing():
        x @ x
    assert caught.value is raised and caught.traceback[-1].name == "__torch_dispatch__"
    assert (x @ x).sum() == 8


def test_a_mode_may_decompose():
    seen, x = [], keyway.ones(2, 2)

    class Decomposing(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            if func is not aten.linear.default:
                return func(*args, **kwargs)
            with self:
                return func.decompose(*args, **kwargs)

    with keyway.inference_mode(), Decomposing():
        y = keyway.nn.functional.linear(x, x, x[0])
    assert seen[1:] == [aten.linear.default, aten.t.default, aten.addmm.default] and y.tolist() == [[3, 3]] * 2


def test_fake_tensors_claim_an_absent_device():
    with keyway.FakeTensorMode():
        y = keyway.ones(2, 3, device="cuda").t() + 1
    assert (type(y), y.device.type, y.stride()) == (keyway.FakeTensor, "cuda", (1, 3))
    with pytest.raises(RuntimeError, match="no data"):
        y.sum().item()


def test_python_kernels_serve_their_keys_until_destroyed():
    with keyway.library._scoped_library("acme", "DEF") as library:
        library.define("scale(Tensor x, float by=2) -> Tensor")
        library.impl("scale", lambda x, by=2: x * by, "CPU")
        library.impl("scale", lambda x, by=2: keyway.empty_like(x), "Meta")
        library.impl(aten.neg.default, lambda x: x.clone(), "CPU")
        assert keyway.ops.acme.scale(keyway.ones(1), 3).item() == 3 and (-keyway.ones(1)).item() == 1
        with keyway.FakeTensorMode():
            assert keyway.ops.acme.scale(keyway.ones(5)).shape == (5,)
    assert (-keyway.ones(1)).item() == -1


def test_a_kernels_result_is_checked():
    with keyway.library._scoped_library("_", "IMPL") as library:
        library.define("acme::name_length(Tensor x) -> int")
        library.impl("acme::name_length", lambda x: "wrong", "CPU")
        with pytest.raises(RuntimeError, match="must return int"):
            keyway.ops.acme.name_length(keyway.ones(1))


def test_a_fallback_gets_the_operator():
    x = keyway.ones(1)
    with keyway.library._scoped_library("acme", "DEF") as library:
        library.define("full_name(Tensor x) -> str")
        library.fallback(lambda op, *args, **kwargs: op.name(), "CPU")
        assert keyway.ops.acme.full_name(x) == "acme::full_name"


def test_fake_conversion_flattens_a_wrapper():
    class Holder(keyway.Tensor):
        def __new__(cls, inner, label):
            made = keyway.Tensor._make_wrapper_subclass(cls, inner.shape)
            made.inner, made.label = inner, label
            return made

        def __tensor_flatten__(self):
            return ["inner"], self.label

        @staticmethod
        def __tensor_unflatten__(inner_tensors, label, outer_size, outer_stride):
            return Holder(inner_tensors["inner"], label)

        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            return NotImplemented

    fake = keyway.FakeTensorMode().from_tensor(Holder(keyway.ones(3), "kept"))
    assert (type(fake), type(fake.inner), fake.label, fake.shape) == (Holder, keyway.FakeTensor, "kept", (3,))
