"""Code written for PyTorch. With LIBRARY=torch these run on PyTorch itself, which proves the expected values."""

import copy
import gc
import importlib
import os
import pickle
import weakref

import pytest

LIBRARY = os.environ.get("LIBRARY", "keyway")
torch = importlib.import_module(LIBRARY)


def part(name):
    return importlib.import_module(f"{LIBRARY}.{name}")


aten, F, func = torch.ops.aten, part("nn.functional"), part("func")
dispatch, pytree, forward_ad = part("utils._python_dispatch"), part("utils._pytree"), part("autograd.forward_ad")
FakeTensorMode = part("_subclasses.fake_tensor").FakeTensorMode
make_fx = part("fx.experimental.proxy_tensor").make_fx


class Log(dispatch.TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.seen.append(func.__name__)
        return func(*args, **(kwargs or {}))


class Box(torch.Tensor):
    def __new__(cls, inner, **options):
        made = torch.Tensor._make_wrapper_subclass(cls, inner.shape, inner.stride(), dtype=inner.dtype, **options)
        made.inner = inner
        return made

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        inner_args, inner_kwargs = pytree.tree_map_only(cls, lambda x: x.inner, (args, kwargs or {}))
        return pytree.tree_map_only(torch.Tensor, cls, func(*inner_args, **inner_kwargs))


class Tagged(torch.Tensor):
    def new_empty(self, size):
        return torch.empty(size).as_subclass(Tagged)


def test_a_tensor_keeps_one_object_while_only_the_graph_holds_it():
    ended = []

    class Mortal(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl

        def __del__(self):
            ended.append(self.label)

    x = torch.ones(2, requires_grad=True)
    x.grad = torch.Tensor._make_subclass(Mortal, torch.zeros(2))
    x.grad.label = "kept"
    reference = weakref.ref(x.grad)
    gc.collect()
    assert reference() is x.grad and not ended
    x.grad = None
    assert ended == ["kept"] and reference() is None


def test_a_weak_map_goes_by_identity_and_forgets():
    x, known = torch.ones(2), part("utils.weak").WeakTensorKeyDictionary()
    known[x] = 1
    assert x in known and torch.ones(2) not in known
    del x
    assert len(known) == 0


def test_blocks_end_in_any_order():
    x, first, second = torch.ones(1), Log(), Log()
    with torch.no_grad():
        first.__enter__()
    guard = torch._C._DisableTorchDispatch()
    x.neg()
    del guard
    with second:
        x.abs()
    first.__exit__(None, None, None)
    assert first.seen == second.seen == ["abs.default"] and torch.is_grad_enabled()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_keep_class_and_attributes(duplicate):
    tagged, box = torch.arange(3.0).as_subclass(Tagged), Box(torch.ones(2))
    tagged.unit, box.unit = ["m"], ["s"]
    for original in (tagged, box):
        made = duplicate(original)
        assert type(made) is type(original) and made.unit == original.unit and made.unit is not original.unit
    made.inner.add_(1)
    assert box.inner.tolist() == [1, 1] and duplicate(torch.tensor([1j]).conj()).tolist() == [-1j]
    assert duplicate(torch.eye(2).to_sparse()).to_dense().tolist() == [[1, 0], [0, 1]]


def test_deep_copies_alias_as_the_originals_do():
    x = torch.zeros(4)
    whole, half = copy.deepcopy([x, x[2:]])
    half.fill_(1)
    assert whole.tolist() == [0, 0, 1, 1] and x.sum() == 0


def test_storages_are_shared_and_can_be_set():
    x = torch.arange(6, dtype=torch.int32)
    view = x[2:]
    assert view._base is x and view.untyped_storage() is x.untyped_storage() and x.untyped_storage().nbytes() == 24
    y = torch.empty(0, dtype=torch.int32).set_(x.untyped_storage(), 1, [2], [3])
    assert y.tolist() == [1, 4]
    with pytest.raises(RuntimeError):
        Box(x).untyped_storage().data_ptr()


def test_a_hook_can_answer_questions_about_geometry():
    class Claiming(Box):
        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            return {
                aten.sym_size.default: (7,),
                aten.dim.default: 1,
                torch.ops.prim.layout.default: torch.sparse_csr,
            }.get(func)

    x = Claiming(torch.ones(2), dispatch_sizes_strides_policy="sizes", dispatch_layout=True)
    assert x.size() == (7,) and x.layout is torch.sparse_csr


def test_function_hooks_see_properties_operators_and_keywords():
    seen = []

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append((func, len(args), kwargs or {}))
            return super().__torch_function__(func, types, args, kwargs)

    x = torch.ones(2).as_subclass(Watched)
    results = x.shape, x == x, x + x, F.dropout(x, 0.0), torch.linalg.vector_norm(x)
    assert [type(result) for result in results[1:]] == [Watched] * 4
    assert seen == [
        (torch.Tensor.shape.__get__, 1, {}),
        (torch.Tensor.__eq__, 2, {}),
        (torch.Tensor.add, 2, {}),
        (F.dropout, 1, {"p": 0.0, "training": True, "inplace": False}),
        (torch.linalg.vector_norm, 1, {}),
    ]


def test_a_custom_operator_meets_every_layer():
    @torch.library.custom_op("porting::scale", mutates_args=())
    def scale(x: torch.Tensor, by: float = 2.0) -> torch.Tensor:
        return torch.tensor(x.numpy() * by)

    scale.register_fake(lambda x, by=2.0: torch.empty_like(x))
    scale.register_autograd(lambda ctx, grad: (grad * 10, None), setup_context=lambda ctx, inputs, output: None)
    scale.register_vmap(lambda info, in_dims, x, by=2.0: (x * info.batch_size, in_dims[0]))
    scale.register_torch_dispatch(Box, lambda cls, op, types, args, kwargs: args[0].inner - 1)
    x = torch.ones(3, requires_grad=True)
    assert scale(x, 3.0).tolist() == [3] * 3 and torch.autograd.grad(scale(x).sum(), x)[0].tolist() == [10] * 3
    assert torch.vmap(scale)(torch.ones(5)).tolist() == [5] * 5 and scale(Box(torch.ones(1))).tolist() == [0]
    with FakeTensorMode():
        assert scale(torch.ones(4)).shape == (4,)
    checks = "test_schema", "test_faketensor", "test_autograd_registration"
    assert set(torch.library.opcheck(scale, (x,), test_utils=checks).values()) == {"SUCCESS"}


def test_a_kernel_can_redispatch_and_ends_with_its_library():
    library, seen = torch.library.Library("aten", "IMPL"), []

    def noting(keys, x):
        seen.append(keys.has(torch._C.DispatchKey.CPU))
        return aten.neg.default.redispatch(keys & torch._C._after_autograd_keyset, x)

    library.impl("neg", noting, "AutogradCPU", with_keyset=True)
    x = torch.ones(1, requires_grad=True)
    assert not x.neg().requires_grad and seen == [True]
    del library
    assert x.neg().requires_grad and torch.Tag.nondeterministic_seeded in aten.rand.default.tags


def test_a_python_kernel_serves_only_under_the_python_dispatcher():
    aten.tan.default.py_impl(torch._C.DispatchKey.CPU)(lambda x: x + 1)
    with part("_dispatch.python").enable_python_dispatcher():
        assert torch.zeros(1).tan().item() == 1
    assert torch.zeros(1).tan().item() == 0


class Cube(torch.autograd.Function):
    """Its derivatives are twice the true ones, which shows that they were used."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return x**3

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[0])
        ctx.save_for_forward(inputs[0])

    @staticmethod
    def backward(ctx, grad):
        return grad * 6 * ctx.saved_tensors[0] ** 2

    jvp = backward


def test_a_function_works_under_nested_transforms():
    x = torch.tensor([1.0, 2.0])
    assert torch.vmap(func.grad(Cube.apply))(x).tolist() == [6, 24]
    assert func.grad(lambda x: torch.vmap(Cube.apply)(x).sum())(x).tolist() == [6, 24]
    assert func.hessian(lambda x: Cube.apply(x).sum())(x).tolist() == [[12, 0], [0, 24]]
    with forward_ad.dual_level():
        y = Cube.apply(forward_ad.make_dual(x, torch.ones(2))) + 1
        assert [t.tolist() for t in forward_ad.unpack_dual(y)] == [[2, 9], [6, 24]]
    assert forward_ad.unpack_dual(y).tangent is None


def test_chunks_and_trees_of_out_dims():
    x = torch.arange(10.0).view(5, 2)
    rows, shared = torch.vmap(lambda row: (row * 2, x), out_dims=(1, None))(x)
    assert rows.tolist() == (x.T * 2).tolist() and shared is x
    with Log() as log:
        assert torch.vmap(torch.sin, chunk_size=2)(x).tolist() == x.sin().tolist()
    assert log.seen.count("sin.default") == 4
    jacobian, aux = func.jacrev(lambda v: (v * v, {"v": v}), has_aux=True, chunk_size=1)(x[1])
    assert jacobian.tolist() == [[4, 0], [0, 6]] and aux["v"].tolist() == [2, 3]


def test_the_graph_can_be_walked_and_its_saved_tensors_replaced():
    x = torch.tensor([2.0], requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.tolist(), lambda numbers: torch.tensor(numbers) * 10):
        y = x.sin() * x
    names = [type(node).__name__ for node, _ in y.grad_fn.next_functions]
    assert names == ["SinBackward0", "AccumulateGrad"] and y.grad_fn._saved_other.tolist() == [20]


def test_a_checkpoint_runs_again_with_the_same_random_numbers():
    runs = []

    def block(x):
        runs.append(1)
        return F.dropout(x.exp(), 0.5) * x

    x = torch.ones(64, requires_grad=True)
    y = part("utils.checkpoint").checkpoint(block, x, use_reentrant=False)
    y.sum().backward()
    assert len(runs) == 2 and torch.allclose(x.grad, 2 * y)


def test_a_generator_repeats_from_its_state():
    generator = torch.Generator().manual_seed(3)
    torch.rand(2, generator=generator)
    state = generator.get_state()
    first = torch.rand(4, generator=generator)
    assert torch.equal(first, torch.rand(4, generator=generator.set_state(state))) and generator.initial_seed() == 3


def test_fake_tensors_know_their_mode_and_literals():
    with FakeTensorMode() as mode:
        x = torch.tensor(2.0) * 3
        assert x.fake_mode is mode and x.item() == 6
    real = torch.ones(2)
    with pytest.raises(AssertionError), FakeTensorMode(allow_non_fake_inputs=False):
        real.neg()


def test_a_traced_graph_decomposes_and_can_be_read():
    table = {aten.silu.default: lambda x: x * x.sigmoid()}
    traced = make_fx(lambda x: F.silu(x).max(0)[0], table)(torch.ones(3))
    calls = [node for node in traced.graph.nodes if node.op == "call_function"]
    assert [node.target for node in calls[:3]] == [aten.sigmoid.default, aten.mul.Tensor, aten.max.dim]
    assert calls[2].args == (calls[1], 0) and list(calls[0].users) == [calls[1]] and calls[1].meta["val"].shape == (3,)
