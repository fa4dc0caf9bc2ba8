"""Jagged nested tensors, with the names of `torch.nested`. The ragged size reads as -1."""

from collections.abc import Sequence
from typing import Any

from . import _C, _constants
from ._creation import as_tensor
from ._ops import aten, ops
from ._subclassing import native_classes
from ._tensor import Tensor
from .overrides import _disabled_torch_function_impl

_INNER_NAMES = ("_values", "_offsets", "_lengths")


class NestedTensor(Tensor):
    __torch_function__: Any = _disabled_torch_function_impl
    _values: Any = property(lambda self: _C.inner_tensors(self)[0])
    _offsets = property(lambda self: self.offsets())
    _lengths = property(lambda self: self.lengths())

    def offsets(self) -> Any:
        return aten._nested_get_offsets(self)

    def lengths(self) -> Any:
        return aten._nested_get_lengths(self)

    def __tensor_flatten__(self) -> tuple[list[str], dict[str, int]]:
        return list(_INNER_NAMES[: len(_C.inner_tensors(self))]), {"ragged_idx": aten._nested_get_ragged_idx(self)}

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Tensor], meta: dict[str, int], outer_size: Any, outer_stride: Any) -> Any:
        return nested_tensor_from_jagged(inner["_values"], inner["_offsets"], inner.get("_lengths"), meta["ragged_idx"])


native_classes["NestedTensor"] = NestedTensor


def as_nested_tensor(
    ts: Sequence[Tensor], dtype: Any = None, device: Any = None, layout: Any = _constants.jagged
) -> Any:
    """Gradients flow back to the components."""
    return aten._nested_tensor_from_tensor_list(list(ts), dtype, layout, device)


def nested_tensor(
    tensor_list: Sequence[Any],
    *,
    dtype: Any = None,
    layout: Any = _constants.jagged,
    device: Any = None,
    requires_grad: bool = False,
) -> Any:
    """A copy of the components, with no history."""
    made = as_nested_tensor([as_tensor(item).detach() for item in tensor_list], dtype, device, layout)
    return made.requires_grad_() if requires_grad else made


def nested_tensor_from_jagged(
    values: Tensor, offsets: Tensor | None = None, lengths: Tensor | None = None, jagged_dim: int | None = None
) -> Any:
    if offsets is None:
        if lengths is None:
            raise RuntimeError("a jagged tensor needs offsets, lengths or both")
        offsets, lengths = aten.pad(lengths.cumsum(0), [1, 0]), None
    return ops.nested.from_jagged(values, offsets, lengths, 1 if jagged_dim is None else jagged_dim)


def to_padded_tensor(input: Tensor, padding: float, output_size: Sequence[int] | None = None) -> Any:
    return aten.to_padded_tensor(input, padding, output_size)
