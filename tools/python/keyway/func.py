"""Function transforms, with the names and signatures of `torch.func`. Arguments and results may be trees."""

import functools
from collections.abc import Callable
from typing import Any

from . import _C
from ._errors import ArgumentValueError
from ._flat_call import Flat, FlatCall
from ._guards import ServiceGuard
from ._ops import aten
from .utils._pytree import _up_to, tree_flatten, tree_leaves, tree_map, tree_unflatten

Function = Callable[..., Any]
Argnums = int | tuple[int, ...]

_UNMAPPED = -(2**63)
_RANDOMNESS = ("error", "same", "different")


def _is_transforming() -> bool:
    return bool(_C.thread_keys(True) & _C.keys_of("FuncTorchVmapMode"))


def _per_leaf(dims: Any, tree: Any, name: str, error: type[Exception] = ValueError) -> list[Any]:
    """Spreads `dims`, a prefix of the tree, over its leaves."""
    leaves, spec = tree_flatten(dims)
    if not all(dim is None or isinstance(dim, int) for dim in leaves):
        raise error(f"{name} must be an int, None or a tree of those, not {dims!r}")
    try:
        parts = _up_to(spec, tree)
    except ValueError as mismatch:
        raise error(f"{name}={dims!r} does not fit: {mismatch}") from None
    return [dim for dim, part in zip(leaves, parts, strict=True) for _ in tree_leaves(part)]


def _chunk(size: int | None) -> int:
    if size is not None and size < 1:
        raise ValueError(f"chunk_size must be None or at least 1, not {size}")
    return size or 0


def _in_dims(in_dims: Any, args: tuple[Any, ...]) -> list[int]:
    """For each tensor."""
    dims = _per_leaf(tuple(in_dims) if isinstance(in_dims, list) else in_dims, args, "in_dims")
    pairs = list(zip(tree_leaves(args), dims, strict=True))
    sizes = set()
    for x, dim in pairs:
        if dim is not None:
            if not isinstance(x, _C.TensorBase) or not -_C.dim(x) <= dim < _C.dim(x):
                raise ValueError(f"vmap cannot map dimension {dim} of {_C.value_text(x)}; give None in in_dims")
            sizes.add(_C.sizes(x)[dim])
    if len(sizes) != 1:
        raise ValueError(f"vmap needs mapped dimensions, all of one size, but has the sizes {sorted(sizes)}")
    return [_UNMAPPED if dim is None else dim for x, dim in pairs if isinstance(x, _C.TensorBase)]


def vmap(
    func: Function, in_dims: Any = 0, out_dims: Any = 0, randomness: str = "error", *, chunk_size: int | None = None
) -> Function:
    if randomness not in _RANDOMNESS:
        raise ArgumentValueError(f"randomness must be one of {_RANDOMNESS}, not {randomness!r}")
    options = _RANDOMNESS.index(randomness), _chunk(chunk_size)

    @functools.wraps(func, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        inputs = Flat(args)
        last: list[Any] = []  # The structure and the leaves of the latest output.

        def sample(tensors: list[Any]) -> list[Any]:
            output = func(*inputs.rebuild(tensors), **kwargs)
            is_lone = isinstance(output, _C.TensorBase) and isinstance(out_dims, tuple) and len(out_dims) == 1
            leaves, spec = tree_flatten(output)
            dims = _per_leaf(out_dims[0] if is_lone else out_dims, output, "out_dims")
            for leaf, dim in zip(leaves, dims, strict=True):
                is_tensor = isinstance(leaf, _C.TensorBase)
                if (is_tensor and _C.is_wrapped(leaf)) if dim is None else not is_tensor and leaf is not None:
                    kind = "mapped" if is_tensor else "no tensor"
                    raise ValueError(f"the output {_C.value_text(leaf)} is {kind}, so its out_dim cannot be {dim}")
            last[:] = spec, [(leaf, None if leaf is None else dim) for leaf, dim in zip(leaves, dims, strict=True)]
            return [leaf for leaf, dim in last[1] if dim is not None]

        batches = iter(_C.vmap(sample, inputs.tensors, _in_dims(in_dims, args), [0], *options))
        placed = [leaf if dim is None else _moved(next(batches), dim) for leaf, dim in last[1]]
        return tree_unflatten(placed, last[0])

    return mapped


def _moved(batch: Any, dim: int) -> Any:
    return aten.movedim.int._call_plainly(batch, 0, dim) if dim else batch


def _split_aux(result: Any, has_aux: bool) -> tuple[Any, tuple[Any, ...]]:
    """The output, and the auxiliary one in a tuple that may be empty."""
    if has_aux and not (isinstance(result, tuple) and len(result) == 2):
        raise RuntimeError("with has_aux, the function must return a tuple (output, aux)")
    return (result[0], result[1:]) if has_aux else (result, ())


def _flat_tensors(tree: Any, what: str) -> Flat:
    flat = Flat(tree)
    if flat.others or not flat.tensors:
        raise RuntimeError(f"{what} must be a tensor or a tree of tensors, not {tree!r:.200}")
    return flat


def _alike(flat: Flat, tree: Any, what: str) -> list[Any]:
    try:
        given = _up_to(flat.spec, tree)
    except ValueError as mismatch:
        raise ArgumentValueError(f"the {what} have the wrong structure: {mismatch}") from None
    if not all(isinstance(leaf, _C.TensorBase) for leaf in flat.select(given)):
        raise ArgumentValueError(f"the {what} must be tensors, not {tree!r:.200}")
    return flat.select(given)


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    call = FlatCall(func, primals)
    tensors, pullback = _C.vjp(call, call.inputs.take_tensors())
    output, aux = _split_aux(call.outputs.rebuild(tensors), has_aux)
    flat, n_outputs = _flat_tensors(output, "the function's output"), len(tensors)

    def pull_back(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        given = _alike(flat, cotangents, "cotangents")
        with ServiceGuard(_C.set_grad_enabled, _C.grad_enabled() if create_graph is None else create_graph):
            return call.inputs.rebuild(_C.pull_back(pullback, given + [None] * (n_outputs - len(given))))

    return output, pull_back, *aux


def jvp(func: Function, primals: tuple[Any, ...], tangents: tuple[Any, ...], *, has_aux: bool = False) -> Any:
    if not isinstance(primals, tuple | list):
        raise RuntimeError(f"the primals must be a tuple, not a {type(primals).__name__}")
    call = FlatCall(func, primals)
    given = _alike(_flat_tensors(tuple(primals), "the primals"), tangents, "tangents")
    outputs, output_tangents = _C.jvp(call, call.inputs.tensors, given)
    output, aux = _split_aux(call.outputs.rebuild(outputs), has_aux)
    _flat_tensors(output, "the function's output")
    return output, _split_aux(call.outputs.rebuild(output_tangents), has_aux)[0], *aux


def linearize(func: Function, *primals: Any) -> tuple[Any, Function]:
    """The output, and a function from tangents to its tangent that does not run `func` again."""
    output, pull_back = vjp(func, *primals)
    push_forward = vjp(pull_back, tree_map(aten.zeros_like, output))[1]
    return output, lambda *tangents: push_forward(tangents)[0]


def _of_chosen(func: Function, argnums: Argnums, args: tuple[Any, ...], kwargs: Any) -> tuple[Function, Any]:
    """`func` as a function of one tree, the arguments that `argnums` chooses; and that tree."""
    places = (argnums,) if isinstance(argnums, int) else argnums
    are_places = isinstance(places, tuple) and all(isinstance(i, int) and -len(args) <= i < len(args) for i in places)
    if not places or not are_places or len({i % len(args) for i in places}) < len(places):
        raise RuntimeError(f"argnums={argnums} must choose distinct arguments among the {len(args)} given")

    def partial(chosen: Any) -> Any:
        whole = list(args)
        for i, value in zip(places, (chosen,) if isinstance(argnums, int) else chosen, strict=True):
            whole[i] = value
        return func(*whole, **kwargs)

    chosen = args[argnums] if isinstance(argnums, int) else tuple(args[i] for i in argnums)
    for leaf in tree_leaves(chosen):
        if not isinstance(leaf, _C.TensorBase) or not (_C.dtype(leaf).is_floating_point or _C.dtype(leaf).is_complex):
            raise RuntimeError(f"only float and complex tensors can be differentiated by, not {_C.value_text(leaf)}")
    return partial, chosen


def grad_and_value(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        output, pull_back, *aux = vjp(*_of_chosen(func, argnums, args, kwargs), has_aux=has_aux)
        if not isinstance(output, _C.TensorBase) or _C.dim(output) != 0:
            raise RuntimeError(f"grad needs a function that returns a 0-dim tensor, not {_C.value_text(output)}")
        return pull_back(aten.ones_like.default(output))[0], (output, *aux) if has_aux else output

    return differentiated


def grad(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        gradients, value = grad_and_value(func, argnums, has_aux)(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return differentiated


def _jacobian(func: Function, argnums: Argnums, has_aux: bool, forward: bool, chunk_size: int) -> Function:
    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        partial, chosen = _of_chosen(func, argnums, args, kwargs)
        inputs = Flat(chosen)
        last: list[Flat] = []

        def run(tensors: list[Any]) -> list[Any]:
            output, aux = _split_aux(partial(inputs.rebuild(tensors)), has_aux)
            last[:] = _flat_tensors(output, "the function's output"), Flat(aux)
            return [*last[0].tensors, None, *last[1].tensors]

        n = len(inputs.tensors)
        found = _C.jacobians(run, inputs.tensors, list(range(n)), forward, chunk_size)
        outputs, aux = last
        jacobians = outputs.rebuild([inputs.rebuild(found[i * n : i * n + n]) for i in range(len(outputs.tensors))])
        return (jacobians, *aux.rebuild(found[len(found) - len(aux.tensors) :])) if has_aux else jacobians

    return differentiated


def jacrev(func: Function, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None) -> Function:
    return _jacobian(func, argnums, has_aux, False, _chunk(chunk_size))


def jacfwd(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    return _jacobian(func, argnums, has_aux, True, 0)


def hessian(func: Function, argnums: Argnums = 0) -> Function:
    return jacfwd(jacrev(func, argnums), argnums)


def functionalize(func: Function, *, remove: str = "mutations") -> Function:
    if remove not in ("mutations", "mutations_and_views"):
        raise ArgumentValueError(f"remove must be 'mutations' or 'mutations_and_views', not {remove!r}")

    @functools.wraps(func, updated=())
    def functional(*args: Any, **kwargs: Any) -> Any:
        call = FlatCall(lambda args, kwargs: func(*args, **kwargs), (args, kwargs))
        outputs = _C.functionalize(call, call.inputs.tensors, remove != "mutations")
        return call.outputs.rebuild(outputs)

    return functional
