"""`x[...]`, with the operators that PyTorch calls for it: views for the basic items, then one `index` for the rest."""

import operator
from typing import Any

from . import _C
from ._constants import bool_, int64, uint8
from ._creation import tensor
from ._ops import aten


def _is_mask(item: Any) -> bool:
    return isinstance(item, _C.TensorBase) and _C.dtype(item) in (bool_, uint8)


def _normalized(item: Any) -> Any:
    if item is None or item is Ellipsis or isinstance(item, int | slice):
        return item
    if isinstance(item, _C.TensorBase):
        is_integer = _C.dim(item) == 0 and not _is_mask(item) and type(item).__name__ == "Tensor"
        return operator.index(item) if is_integer and _C.address(item) else item  # type: ignore[arg-type]
    if hasattr(item, "__len__") and not isinstance(item, str):
        return tensor(item, dtype=None if len(item) else int64)
    if not hasattr(item, "__index__"):
        raise IndexError(f"an index is an int, a bool, a slice, None, ... or a tensor, not a {type(item).__name__}")
    return operator.index(item)


def _dims_used(item: Any) -> int:
    if item is None or item is Ellipsis or isinstance(item, bool):
        return 0
    return int(_C.dim(item)) if _is_mask(item) else 1


def _sliced(x: Any, dim: int, item: slice, is_alone: bool) -> Any:
    start = 0 if item.start is None else operator.index(item.start)
    stop = 2**63 - 1 if item.stop is None else operator.index(item.stop)
    step = 1 if item.step is None else operator.index(item.step)
    if step <= 0:
        raise ValueError(f"a slice's step must be positive, not {step}")
    is_whole = start == 0 and step == 1 and stop >= _C.sizes(x)[dim] >= 0
    return x if is_whole and not is_alone else aten.slice.Tensor(x, dim, start, stop, step)


def _apply_basic(x: Any, index: Any) -> tuple[Any, list[Any]]:
    """A view of `x`, and the tensors that are left to index it with, None for the dimensions between them."""
    items = [_normalized(item) for item in (index if isinstance(index, tuple) else (index,))]
    n_used = sum(map(_dims_used, items))
    if n_used > _C.dim(x):
        raise IndexError(f"too many indices, {n_used}, for a tensor of {_C.dim(x)} dimensions")
    n_skipped, dim, next_indexed = _C.dim(x) - n_used, 0, 0
    tensors: list[Any] = []
    for item in items:
        if item is None or isinstance(item, bool) or (_is_mask(item) and _C.dim(item) == 0):
            x = aten.unsqueeze.default(x, dim)
            item = None if item is None else tensor([bool(item)])
        if isinstance(item, int):
            x = aten.select.int(x, dim, item)
        elif item is Ellipsis:
            dim, n_skipped = dim + n_skipped, 0
        elif isinstance(item, slice):
            x = _sliced(x, dim, item, not isinstance(index, tuple))
            dim += 1
        elif item is None:
            dim += 1
        else:
            tensors += [None] * (dim - next_indexed) + [item]
            dim = next_indexed = dim + _dims_used(item)
    return x, tensors


def __getitem__(x: Any, index: Any) -> Any:
    view, tensors = _apply_basic(x, index)
    if tensors:
        return aten.index.Tensor(view, tensors)
    return aten.alias.default(x) if view is x else view


def __setitem__(x: Any, index: Any, value: Any) -> None:
    view, tensors = _apply_basic(x, index)
    if not isinstance(value, _C.TensorBase):
        value = tensor(value, dtype=_C.dtype(x), device=_C.device(x) if tensors else None)
    sizes = _C.sizes(value)
    while len(sizes) > _C.dim(view) and sizes[0] == 1:
        del sizes[0]
    if len(sizes) != _C.dim(value):
        value = aten.view.default(value, sizes)
    if tensors:
        aten.index_put_.default(view, tensors, value)
    elif not sizes and _C.dim(view) > 0:
        aten.fill_.Tensor(view, value)
    else:
        aten.copy_.default(view, value)
