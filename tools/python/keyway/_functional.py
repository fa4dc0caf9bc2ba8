"""Functions whose Python form is not their schema's."""

from collections.abc import Sequence
from typing import Any

from ._constants import Size
from ._keys import no_dispatch
from ._ops import aten
from .overrides import _overridable


def _operands(given: tuple[Any, ...]) -> Sequence[Any]:
    """Tensors may come one by one, or as one list."""
    return given[0] if len(given) == 1 and isinstance(given[0], list | tuple) else given


@_overridable
def einsum(equation: str, *operands: Any) -> Any:
    return aten.einsum(equation, _operands(operands))


@_overridable
def meshgrid(*tensors: Any, indexing: str = "ij") -> tuple[Any, ...]:
    return tuple(aten.meshgrid(_operands(tensors), indexing=indexing))


@_overridable
def norm(input: Any, p: Any = "fro", dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    if p == "nuc":
        return aten.linalg_matrix_norm(input, p, (-2, -1) if dim is None else dim, keepdim, dtype=dtype)
    return aten.linalg_vector_norm(input, 2 if p in ("fro", None) else p, dim, keepdim, dtype=dtype)


def _wanted(found: tuple[Any, Any, Any], return_inverse: bool, return_counts: bool) -> Any:
    values, *others = (
        part for part, wanted in zip(found, (True, return_inverse, return_counts), strict=True) if wanted
    )
    return (values, *others) if others else values


@_overridable
def unique(
    input: Any, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    options = sorted, return_inverse, return_counts
    found = aten._unique2(input, *options) if dim is None else aten.unique_dim(input, dim, *options)
    return _wanted(found, return_inverse, return_counts)


@_overridable
def unique_consecutive(
    input: Any, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    return _wanted(aten.unique_consecutive(input, return_inverse, return_counts, dim), return_inverse, return_counts)


@_overridable
def tensordot(a: Any, b: Any, dims: Any = 2) -> Any:
    dims = dims.tolist() if hasattr(dims, "tolist") else dims
    return aten.tensordot(a, b, *((list(range(-dims, 0)), list(range(dims))) if isinstance(dims, int) else dims))


def _of_operands(name: str) -> Any:
    def call(*tensors: Any) -> Any:
        is_alone = name.startswith("atleast") and len(tensors) == 1
        made = getattr(aten, name)(tensors[0] if is_alone else _operands(tensors))
        return tuple(made) if isinstance(made, list) else made

    call.__name__ = call.__qualname__ = name
    return _overridable(call)


atleast_1d, atleast_2d, atleast_3d = map(_of_operands, ("atleast_1d", "atleast_2d", "atleast_3d"))
block_diag, cartesian_prod, chain_matmul = map(_of_operands, ("block_diag", "cartesian_prod", "chain_matmul"))
broadcast_tensors = _of_operands("broadcast_tensors")


def broadcast_shapes(*shapes: Any) -> Size:
    with no_dispatch():
        like = [aten.empty([shape] if isinstance(shape, int) else shape, device="meta") for shape in ((), *shapes)]
        return Size(aten.broadcast_tensors(like)[0].shape)
