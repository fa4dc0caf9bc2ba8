"""Functionalization as a mode, so that other modes and subclasses may lie on either side of it."""

import functools
from collections.abc import Callable
from typing import Any

from .. import _C
from .._flat_call import Flat
from .._tensor import Tensor
from ..utils._python_dispatch import BaseTorchDispatchMode
from ..utils._pytree import tree_map_only
from ._native import NativeTensor


class FunctionalTensor(NativeTensor, inner=("elem",)):
    """Writes to it leave the tensor that it was made of alone."""

    def __new__(cls, tensor: Tensor) -> Any:
        return _C.to_functional(tensor)

    @staticmethod
    def to_functional(x: Tensor) -> Any:
        return _C.to_functional(x)

    def from_functional(self) -> Any:
        return _C.from_functional(self)


class FunctionalTensorMode(BaseTorchDispatchMode):
    def _begin(self) -> Any:
        _C.push_functional_mode(self)
        has_own_hook = type(self).__torch_dispatch__ is not FunctionalTensorMode.__torch_dispatch__
        return [self, *(super()._begin() if has_own_hook else ())]


def dispatch_functionalize(func: Callable[..., Any], mode: FunctionalTensorMode | None = None) -> Callable[..., Any]:
    """What `func` writes to its inputs does not reach them."""

    @functools.wraps(func)
    def functional(*args: Any, **kwargs: Any) -> Any:
        inputs = Flat((args, kwargs))
        args, kwargs = inputs.rebuild(list(map(_C.to_functional, inputs.tensors)))
        with mode or FunctionalTensorMode():
            output = func(*args, **kwargs)
        return tree_map_only(FunctionalTensor, _C.from_functional, output)

    return functional
