"""Tensors of which some elements are hidden, with the names of `torch.masked`. The `masked` plugin has the rules."""

from typing import Any

from . import _C
from ._subclasses._native import NativeTensor
from ._tensor import Tensor


class MaskedTensor(NativeTensor, inner=("_masked_data", "_masked_mask")):
    def __new__(cls, data: Tensor, mask: Tensor, requires_grad: bool = False) -> Any:
        return as_masked_tensor(data.detach().clone(), mask).requires_grad_(requires_grad)

    def get_data(self) -> Any:
        """Gradients do not flow through it, as they do through `to_tensor`."""
        return self._masked_data.detach()

    def get_mask(self) -> Any:
        return self._masked_mask.clone()

    def to_tensor(self, value: complex) -> Any:
        return _C.masked_to_tensor(self, value)


def masked_tensor(data: Tensor, mask: Tensor, requires_grad: bool = False) -> MaskedTensor:
    """A copy, with no history."""
    return MaskedTensor(data, mask, requires_grad)


def as_masked_tensor(data: Tensor, mask: Tensor) -> Any:
    """Shares `data`, to which gradients flow."""
    return _C.masked_tensor(data, mask)


def is_masked_tensor(obj: object) -> bool:
    return isinstance(obj, MaskedTensor)
