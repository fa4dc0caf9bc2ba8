"""Function transforms, with the names and signatures of `torch.func`. Arguments and results may be trees."""

import functools
from collections.abc import Callable
from typing import Any

from . import _C
from ._flat_call import Flat, FlatCall
from ._ops import aten
from .utils._pytree import _up_to, tree_flatten, tree_leaves

Function = Callable[..., Any]
Argnums = int | tuple[int, ...]

_UNMAPPED = -(2**63)
_RANDOMNESS = ("error", "same", "different")


def _per_tensor(dims: Any, flat: Flat, tree: Any) -> list[int]:
    """Spreads `dims`, a prefix of the tree, over its tensors."""
    leaves, spec = tree_flatten(dims)
    spread = [dim for dim, part in zip(leaves, _up_to(spec, tree), strict=True) for _ in tree_leaves(part)]
    return [_UNMAPPED if dim is None else dim for dim in flat.select(spread)]


def vmap(func: Function, in_dims: Any = 0, out_dims: Any = 0, randomness: str = "error") -> Function:
    if randomness not in _RANDOMNESS:
        raise ValueError(f"randomness must be one of {_RANDOMNESS}, not {randomness!r}")

    def mapped(*args: Any, **kwargs: Any) -> Any:
        call = FlatCall(functools.partial(func, **kwargs), args)
        dims = _per_tensor(tuple(in_dims) if isinstance(in_dims, list) else in_dims, call.inputs, args)
        places = [_UNMAPPED if dim is None else dim for dim in tree_leaves(out_dims)]
        outputs = _C.vmap(call, call.inputs.tensors, dims, places, _RANDOMNESS.index(randomness))
        return call.outputs.rebuild(outputs)

    return mapped


def _split_aux(result: Any, has_aux: bool) -> tuple[Any, tuple[Any, ...]]:
    """The output, and the auxiliary one in a tuple that may be empty."""
    if has_aux and not (isinstance(result, tuple) and len(result) == 2):
        raise RuntimeError("with has_aux, the function must return a tuple (output, aux)")
    return (result[0], result[1:]) if has_aux else (result, ())


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    call = FlatCall(func, primals)
    tensors, pullback = _C.vjp(call, call.inputs.tensors)
    output, aux = _split_aux(call.outputs.rebuild(tensors), has_aux)
    flat = Flat(output)

    def pull_back(cotangents: Any) -> Any:
        given = flat.select(_up_to(flat.spec, cotangents))
        return call.inputs.rebuild(_C.pull_back(pullback, given + [None] * (len(tensors) - len(given))))

    return output, pull_back, *aux


def jvp(func: Function, primals: tuple[Any, ...], tangents: tuple[Any, ...], *, has_aux: bool = False) -> Any:
    call = FlatCall(func, primals)
    given = call.inputs.select(_up_to(call.inputs.spec, tangents))
    outputs, output_tangents = _C.jvp(call, call.inputs.tensors, given)
    output, aux = _split_aux(call.outputs.rebuild(outputs), has_aux)
    return output, _split_aux(call.outputs.rebuild(output_tangents), has_aux)[0], *aux


def _of_chosen(func: Function, argnums: Argnums, args: tuple[Any, ...], kwargs: Any) -> tuple[Function, Any]:
    """`func` as a function of one tree, the arguments that `argnums` chooses; and that tree."""
    places = (argnums,) if isinstance(argnums, int) else argnums
    if not all(-len(args) <= i < len(args) for i in places) or len({i % len(args) for i in places}) < len(places):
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
    def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        output, pull_back, *aux = vjp(*_of_chosen(func, argnums, args, kwargs), has_aux=has_aux)
        if not isinstance(output, _C.TensorBase) or _C.dim(output) != 0:
            raise RuntimeError(f"grad needs a function that returns a 0-dim tensor, not {_C.value_text(output)}")
        return pull_back(aten.ones_like.default(output))[0], (output, *aux) if has_aux else output

    return differentiated


def grad(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        gradients, value = grad_and_value(func, argnums, has_aux)(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return differentiated


def _jacobian(func: Function, argnums: Argnums, has_aux: bool, forward: bool) -> Function:
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        partial, chosen = _of_chosen(func, argnums, args, kwargs)
        call = FlatCall(partial, (chosen,))
        n = len(call.inputs.tensors)
        found = _C.jacobians(call, call.inputs.tensors, list(range(n)), forward, int(has_aux))
        aux = [found.pop()] if has_aux else []
        if has_aux and not isinstance(
            _split_aux(call.outputs.rebuild(call.outputs.tensors), True)[1][0], _C.TensorBase
        ):
            raise NotImplementedError("the aux of a Jacobian must be one tensor")
        return call.outputs.rebuild([call.inputs.rebuild(found[i : i + n])[0] for i in range(0, len(found), n)] + aux)

    return differentiated


def jacrev(func: Function, argnums: Argnums = 0, *, has_aux: bool = False) -> Function:
    return _jacobian(func, argnums, has_aux, forward=False)


def jacfwd(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    return _jacobian(func, argnums, has_aux, forward=True)


def hessian(func: Function, argnums: Argnums = 0) -> Function:
    return jacfwd(jacrev(func, argnums), argnums)


def functionalize(func: Function, *, remove: str = "mutations") -> Function:
    if remove not in ("mutations", "mutations_and_views"):
        raise ValueError(f"remove must be 'mutations' or 'mutations_and_views', not {remove!r}")

    def functional(*args: Any, **kwargs: Any) -> Any:
        call = FlatCall(lambda args, kwargs: func(*args, **kwargs), (args, kwargs))
        outputs = _C.functionalize(call, call.inputs.tensors, remove != "mutations")
        return call.outputs.rebuild(outputs)

    return functional
