"""Forward-mode differentiation of a block of code."""

from typing import Any, NamedTuple

from .. import _C
from .._guards import DecoratingGuard


class UnpackedDualTensor(NamedTuple):
    primal: Any
    tangent: Any


class dual_level(DecoratingGuard):
    def _begin(self) -> Any:
        return _C.enter_dual_level()


def make_dual(tensor: Any, tangent: Any, *, level: int | None = None) -> Any:
    return _C.make_dual(tensor, tangent)


def unpack_dual(tensor: Any, *, level: int | None = None) -> UnpackedDualTensor:
    return UnpackedDualTensor(*_C.unpack_dual(tensor))
