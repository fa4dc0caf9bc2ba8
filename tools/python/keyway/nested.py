"""Jagged nested tensors, with the names of `torch.nested`. The ragged size reads as -1."""

from collections.abc import Sequence
from typing import Any

from . import _C, _constants
from ._creation import as_tensor
from ._ops import aten, ops
from ._subclasses._native import NativeTensor
from ._tensor import Tensor

_INNER_NAMES = ("_values", "_offsets", "_lengths")


class NestedTensor(NativeTensor):
    _values: Any = property(lambda self: _C.inner_tensors(self)[0])
    _ragged_idx = property(lambda self: aten._nested_get_ragged_idx(self))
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


def as_nested_tensor(
    ts: Tensor | Sequence[Tensor], dtype: Any = None, device: Any = None, layout: Any = _constants.jagged
) -> Any:
    """Of a list of components, or of a tensor's rows. Gradients flow back to them."""
    if not isinstance(ts, Tensor):
        return aten._nested_tensor_from_tensor_list(list(ts), dtype, layout, device)
    if layout not in (_constants.jagged, None) or ts.dim() < 2:
        raise RuntimeError(f"a nested tensor is jagged, with 2 dimensions or more, not {layout} with {ts.dim()}")
    ts = ts.to(device=device or ts.device, dtype=dtype or ts.dtype)
    if ts.is_nested:
        return ts
    return nested_tensor_from_jagged(ts.flatten(0, 1), aten.arange(len(ts) + 1, device=ts.device) * ts.size(1))


def narrow(tensor: Tensor, dim: int, start: Any, length: Any, layout: Any = _constants.jagged) -> Any:
    """A part of each row of a contiguous tensor, on the same memory. `start` and `length` may have one for each row."""
    if dim != 1 or layout is not _constants.jagged:
        raise RuntimeError(f"narrow makes jagged tensors along dimension 1, not {layout} ones along {dim}")
    rows, width = tensor.shape[:2]
    starts, lengths = (as_tensor(given, device=tensor.device).expand(rows) for given in (start, length))
    if ((starts < 0) | (lengths < 0) | (starts + lengths > width)).any():
        raise RuntimeError(f"each part must lie within its row of {width}")
    offsets = starts + aten.arange(rows, device=tensor.device) * width
    offsets = aten.cat([offsets, offsets[-1:] + lengths[-1:]])
    return nested_tensor_from_jagged(tensor.view(-1, *tensor.shape[2:]), offsets, lengths.contiguous())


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
