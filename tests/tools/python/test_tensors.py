import copy
import ctypes
import gc
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import keyway
import numpy
import pytest

aten = keyway.ops.aten
DIGITS = Path(__file__).parents[3] / "tools/examples/digits"


@pytest.mark.parametrize(
    "index",
    [1, -1, slice(1, None), (..., 2), (None, 0), ([0, 1], [1, 2]), (slice(None), [2, 0]), (0, ..., [1]), True, (), []],
)
def test_indexing_reads_and_writes_as_numpy_does(index):
    want = numpy.arange(24).reshape(2, 3, 4)
    x = keyway.tensor(want)
    if index != (0, ..., [1]):  # NumPy alone counts the 0 as an array, and moves the dimension.
        assert x[index].tolist() == want[index].tolist()
    x[index] = want[index] = -1
    assert x.tolist() == want.tolist()


@pytest.mark.parametrize(
    ("code", "error", "words"),
    [
        ("x + keyway.ones(3)", RuntimeError, "3"),
        ("x.sum(4)", IndexError, "4"),
        ("x[2]", IndexError, "2"),
        ("x + 'a'", TypeError, "str"),
        ("keyway.sin(x, x)", TypeError, "aten::sin"),
        ("x + 2**70", OverflowError, "too"),
        ("keyway.tensor([[1], [2, 3]])", ValueError, "dimension 1"),
        ("keyway.tensor(300, dtype=keyway.uint8)", RuntimeError, "300"),
        ("keyway.load('absent.pt2')", OSError, "absent.pt2"),
        ("aten.add.Absent", AttributeError, "Absent"),
    ],
)
def test_errors_have_pytorchs_types(code, error, words):
    with pytest.raises(error, match=words):
        eval(code, {"keyway": keyway, "aten": aten, "x": keyway.ones(2)})


def test_numpy_and_dlpack_share_memory():
    array = numpy.zeros((2, 3), numpy.float32)
    x = keyway.from_numpy(array).T
    x += 1
    x.numpy()[2, 0] = 5
    assert array.tolist() == [[1, 1, 5], [1, 1, 1]] == numpy.from_dlpack(x).T.tolist()


def test_dlpack_follows_the_array_standard():
    x = keyway.zeros(2)
    keyway.from_dlpack(x.__dlpack__(copy=True, dl_device=(1, 0), max_version=(1, 0))).add_(1)
    keyway.from_dlpack(x.__dlpack__(copy=False)).add_(2)
    assert x.tolist() == [2, 2]
    with pytest.raises(BufferError, match="DLPack device"):
        x.__dlpack__(dl_device=(2, 0))
    with pytest.raises(BufferError, match="resolve_conj"):
        keyway.tensor([1j]).conj().__dlpack__()


def test_attributes_live_as_long_as_the_tensor():
    class Note:
        pass

    x, grad = keyway.ones(1, requires_grad=True), keyway.ones(1)
    grad.note = Note()
    grad.note.cycle, note = grad, weakref.ref(grad.note)
    x.grad = grad
    assert x.grad is grad
    del grad
    gc.collect()
    assert x.grad.note is note() is not None
    x.grad = None
    gc.collect()
    assert note() is None


def test_a_deep_copy_shares_nothing():
    x = keyway.nn.Parameter(keyway.ones(2))
    y = copy.deepcopy(x)
    x.data.zero_()
    assert (type(y), y.requires_grad, y.tolist(), x.tolist()) == (type(x), True, [1, 1], [0, 0])


def test_guards_belong_to_their_thread():
    seen = []
    with keyway.no_grad():
        thread = threading.Thread(target=lambda: seen.append(keyway.is_grad_enabled()))
        thread.start()
        thread.join()
        keyway.set_grad_enabled(False)
        seen.append(keyway.is_grad_enabled())
    assert seen == [True, False] and keyway.is_grad_enabled()


def test_a_long_kernel_lets_other_threads_run():
    x, ran = keyway.ones(512, 512), []
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)  # So only a call that releases the GIL lets the thread in.
    try:
        threading.Timer(0.01, ran.append, [True]).start()
        assert any((x @ x) is not None and ran for _ in range(5000))
    finally:
        sys.setswitchinterval(interval)


def test_a_seed_repeats_the_numbers():
    first, second = (keyway.randn(3, generator=keyway.Generator().manual_seed(7)) for _ in range(2))
    assert first.tolist() == second.tolist() != keyway.randn(3).tolist()


@pytest.mark.parametrize("optimize", [True, False])
def test_a_model_that_has_run_sees_its_weights_change(optimize):
    model = keyway.load(DIGITS / "model.pt2", optimize=optimize)
    images = keyway.load_tensors(DIGITS / "samples.safetensors")["images"]
    first, _, third = (model(images)[0] for _ in range(3))
    assert (first - third).abs().max() <= (1e-4 if optimize else 0)
    for parameter in model.parameters.values():
        parameter.numpy()[...] = 0
    assert model(images)[0].abs().max() == 0


def test_a_model_runs():
    model, data = keyway.load(DIGITS / "model.pt2"), keyway.load_tensors(DIGITS / "test.safetensors")
    assert (model(images=data["images"])[1] == data["labels"]).float().mean() > 0.9


def test_a_dict_in_place_of_tensors_and_the_reverse_are_named(tmp_path):
    inputs = keyway.load_tensors(DIGITS / "samples.safetensors")
    with pytest.raises(TypeError, match=r"images.*model\(\*\*inputs\)"):
        keyway.load(DIGITS / "model.pt2")(inputs)
    with pytest.raises(TypeError, match="dict of tensors by name, not a Tensor"):
        keyway.save_tensors(inputs["images"], tmp_path / "t")
    keyway.save_tensors({"list": [1, 2]}, tmp_path / "t")
    assert keyway.load_tensors(tmp_path / "t")["list"].tolist() == [1, 2]


def test_arrays_in_a_list_keep_their_dtypes():
    assert keyway.tensor([numpy.ones(2)]).dtype is keyway.float64
    assert keyway.tensor([numpy.int32(1)]).dtype is keyway.int32
    assert keyway.tensor([[numpy.int32(1)], [2]]).dtype is keyway.int64
    assert keyway.tensor([keyway.tensor(0.1, dtype=keyway.float64), 1]).tolist() == [0.1, 1]


def test_the_class_takes_sizes():
    assert keyway.Tensor(2, 3).shape == (2, 3)


def test_functional_lacks_what_only_shares_a_name():
    assert not hasattr(keyway.nn.functional, "mm") and keyway.nn.functional.unfold is not keyway.unfold
    assert keyway.nn.functional.hardtanh(keyway.tensor([3.0]), 0, 2).item() == 2


def test_a_weight_cannot_be_rebound():
    with pytest.raises(TypeError):
        keyway.load(DIGITS / "model.pt2").parameters["hidden.weight"] = keyway.zeros(32, 64)


def test_a_leaf_whose_hook_refers_to_it_is_freed():
    def make():
        x = keyway.ones(3, requires_grad=True)
        x.register_hook(lambda grad: grad * x)
        return x

    gone = weakref.ref(make())
    y = make() * 2
    gc.collect()
    assert gone() is None
    y.sum().backward()  # The graph has kept this one's hook whole.


@pytest.mark.parametrize(
    "array",
    [
        numpy.frombuffer(numpy.arange(4.0).tobytes()),
        numpy.arange(6.0).reshape(2, 3)[:, ::-1],
        numpy.arange(3, dtype=">i4"),
    ],
    ids=["read-only", "reversed", "big-endian"],
)
def test_an_array_that_no_tensor_can_share_is_copied(array):
    before = array.tolist()
    x = keyway.from_numpy(array)
    assert x.tolist() == before
    x.zero_()
    assert array.tolist() == before


def test_dlpack_1_goes_both_ways():
    x = keyway.ones(2)
    assert "dltensor_versioned" in repr(x.__dlpack__(max_version=(1, 0)))
    keyway.from_dlpack(x.__dlpack__(max_version=(1, 1))).add_(1)
    numpy.from_dlpack(x)[0] = 5
    assert x.tolist() == [5, 2]
    read_only = numpy.frombuffer(bytes(8))
    keyway.from_dlpack(read_only.__dlpack__(max_version=(1, 0))).add_(1)
    assert read_only.tolist() == [0]


def test_a_model_sees_a_write_through_data_ptr():
    model, images = keyway.load(DIGITS / "model.pt2"), keyway.load_tensors(DIGITS / "samples.safetensors")["images"]
    for _ in range(3):
        model(images)
    for weight in model.parameters.values():
        ctypes.memset(weight.data_ptr(), 0, 4 * weight.numel())
    scores = model(images)[0]
    assert scores.max().item() == scores.min().item()


def test_a_process_that_sets_no_seed_has_its_own():
    command = [sys.executable, "-c", "import keyway; print(keyway.rand(4).tolist())"]
    assert subprocess.check_output(command) != subprocess.check_output(command)
