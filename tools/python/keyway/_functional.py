"""Functions whose Python form is not their schema's."""

from collections.abc import Sequence
from typing import Any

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
def broadcast_tensors(*tensors: Any) -> tuple[Any, ...]:
    return tuple(aten.broadcast_tensors(tensors))


@_overridable
def norm(input: Any, p: Any = "fro", dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    return aten.linalg_vector_norm(input, 2 if p in ("fro", None) else p, dim, keepdim, dtype=dtype)
