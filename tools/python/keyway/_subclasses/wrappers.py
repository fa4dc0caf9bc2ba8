"""Wrappers for testing and for collectives."""

from typing import Any

from .. import _C
from .._ops import ops
from .._tensor import Tensor
from ._native import NativeTensor


class TwoTensor(NativeTensor, inner=("a", "b")):
    """Runs every call on both halves, and fails if they give different shapes or numbers."""

    def __new__(cls, a: Tensor, b: Tensor) -> Any:
        return _C.two_tensor(a, b)


class CommTensor(NativeTensor, inner=("elem",)):
    """The result of a collective, which is waited for when it is first used."""

    def __new__(cls, tensor: Tensor) -> Any:
        return ops.group.wait_later(tensor)
