"""Tensors from Python's numbers, and exchange with NumPy and DLPack."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from . import _C, _constants
from ._ops import aten
from .overrides import _overridable

if TYPE_CHECKING:
    from ._tensor import Tensor


_DLPACK_DEVICES = {"cpu": 1, "cuda": 2}
_LEGACY_CUDA_STREAM = 1  # The cuda plugin's streams wait for it.


def _flattened(data: Any) -> tuple[list[Any], list[int], bool]:
    """The numbers of nested sequences, their sizes, and whether any came from an array."""
    level = [data]
    sizes: list[int] = []
    has_arrays = False
    while True:
        has_arrays = has_arrays or any(hasattr(kind, "dtype") for kind in set(map(type, level)))
        level = [item.tolist() if hasattr(item, "tolist") else item for item in level]
        rows = [item for item in level if isinstance(item, Sequence) and not isinstance(item, str | bytes)]
        if not rows:
            return level, sizes, has_arrays
        lengths = {len(row) for row in rows}
        if len(lengths) > 1 or len(rows) < len(level):
            found = sorted(lengths) + ["a number"] * (len(rows) < len(level))
            raise ValueError(f"the sequences at dimension {len(sizes)} must have one length, but have {found}")
        if len(sizes) == 64:
            raise ValueError("the sequences are nested more than 64 deep")
        sizes.append(len(rows[0]))
        level = [item for row in rows for item in row]


def _inferred_dtype(values: list[Any]) -> _constants.dtype:
    kinds = ((bool, _constants.bool_), (numbers.Integral, _constants.int64), (numbers.Real, _C.default_dtype()))
    classes = set(map(type, values)) or {float}
    widest = _constants.complex128 if _C.default_dtype() is _constants.float64 else _constants.complex64
    return next((dtype for kind, dtype in kinds if all(issubclass(c, kind) for c in classes)), widest)


def _promoted_dtype(data: Any) -> Any:
    """An array, a tensor or a NumPy number among nested sequences has its say by its own dtype."""
    if hasattr(data, "dtype"):
        return data.dtype if isinstance(data.dtype, _constants.dtype) else tensor(data).dtype
    if not isinstance(data, Sequence) or not data:
        return _inferred_dtype([] if isinstance(data, Sequence) else [data])
    return aten.cat([aten.empty([0], dtype=dtype) for dtype in set(map(_promoted_dtype, data))]).dtype


def _check_fit(values: list[Any], dtype: _constants.dtype) -> None:
    if dtype.is_floating_point or dtype.is_complex or dtype is _constants.bool_:
        return
    end = 2 ** (8 * dtype.itemsize - dtype.is_signed)
    for value in values:
        if isinstance(value, int | float) and not -end <= value < end:
            raise RuntimeError(f"{value} cannot be converted to {dtype} without overflow")


@_overridable
def tensor(data: Any, *, dtype: Any = None, device: Any = None, requires_grad: bool = False) -> Tensor:
    """A copy of a number, nested sequences, an array or a tensor."""
    if isinstance(data, _C.TensorBase):
        made = aten._to_copy.default(aten.detach.default(data), dtype=dtype, device=device)
    else:
        if hasattr(data, "__array_interface__"):
            import numpy

            made = from_numpy(numpy.array(data, order="C"))
        else:
            values, sizes, has_arrays = _flattened(data)
            dtype = dtype or (_promoted_dtype(data) if has_arrays else _inferred_dtype(values))
            _check_fit(values, dtype)
            made = _C.from_numbers(values, sizes, dtype)
        made = aten.to.dtype_layout(aten.lift_fresh.default(made), dtype=dtype, device=device or _C.default_device())
    return _finished(made, requires_grad)


@_overridable
def as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Tensor:
    """The same, but with no copy if none is needed."""
    if not isinstance(data, _C.TensorBase) and not hasattr(data, "__dlpack__"):
        return tensor(data, dtype=dtype, device=device)
    shared = data if isinstance(data, _C.TensorBase) else from_dlpack(data)
    converted: Tensor = aten.to.dtype_layout(shared, dtype=dtype, device=device)
    return converted


@_overridable
def sparse_coo_tensor(
    indices: Any,
    values: Any,
    size: Any = None,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
    **options: Any,
) -> Tensor:
    values = as_tensor(values, dtype, device)
    indices = as_tensor(indices, _constants.int64, values.device)
    size = [*(indices.amax(1) + 1).tolist(), *values.shape[1:]] if size is None else size
    return _finished(
        aten.sparse_coo_tensor(indices, values, size, is_coalesced=options.pop("is_coalesced", None)),
        requires_grad,
        **options,
    )


@_overridable
def sparse_csr_tensor(
    crow_indices: Any,
    col_indices: Any,
    values: Any,
    size: Any = None,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
    **options: Any,
) -> Tensor:
    values = as_tensor(values, dtype, device)
    rows, columns = (as_tensor(indices, device=values.device) for indices in (crow_indices, col_indices))
    size = [len(rows) - 1, int(columns.max()) + 1] if size is None else size
    return _finished(aten.sparse_csr_tensor(rows, columns, values, size), requires_grad, **options)


def _finished(made: Tensor, requires_grad: bool = False, check_invariants: bool | None = None) -> Tensor:
    """The invariants of a sparse tensor are always checked."""
    return made.requires_grad_() if requires_grad else made


def _can_share(array: Any) -> bool:
    """A tensor is always writable, and has no negative strides."""
    is_forward = all(stride >= 0 or size <= 1 for size, stride in zip(array.shape, array.strides, strict=True))
    return bool(is_forward and array.flags.writeable and array.flags.aligned and array.dtype.isnative)


def _capsule_of(source: Any) -> Any:
    options = {"stream": _LEGACY_CUDA_STREAM} if source.__dlpack_device__()[0] == _DLPACK_DEVICES["cuda"] else {}
    try:
        return source.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # It speaks only DLPack 0.x.
        return source.__dlpack__(**options)


def from_dlpack(source: Any) -> Tensor:
    """Shares the memory of a capsule, or of anything with `__dlpack__`. A read-only or reversed array is copied."""
    if hasattr(source, "__array_interface__") and hasattr(source, "flags") and not _can_share(source):
        source = source.astype(source.dtype.newbyteorder("="), order="C")
    shared, is_read_only = _C.from_dlpack(_capsule_of(source) if hasattr(source, "__dlpack__") else source)
    result: Tensor = shared.clone() if is_read_only else shared
    return result


from_numpy = from_dlpack


class _ArrayMemory:
    """The base of a NumPy array. It keeps the memory valid even if the tensor is resized."""

    def __init__(self, x: Tensor, typestr: str) -> None:
        self.memory = _C.keep_memory(x)
        self.__array_interface__ = {
            "version": 3,
            "shape": tuple(x.shape),
            "strides": tuple(stride * x.dtype.itemsize for stride in _C.strides(x)),
            "typestr": typestr,
            "data": (_C.address(x), False),
        }


def to_numpy(x: Tensor) -> Any:
    import numpy

    if (x.requires_grad and _C.grad_enabled()) or _C.has_key(x, "Conjugate") or _C.has_key(x, "Negative"):
        raise RuntimeError("NumPy cannot share a tensor that requires gradients or has a lazy bit; pass force=True")
    is_unknown = x.dtype is _constants.bfloat16 or (x.dtype.is_floating_point and x.dtype.itemsize == 1)
    if is_unknown or x.layout is not _constants.strided:
        raise TypeError(f"NumPy has no {x.layout} arrays of {x.dtype}; convert the tensor first")
    kind = numpy.dtype(_C.value_text(x.dtype))
    if _C.numel(x) == 0:
        return numpy.empty(x.shape, kind)
    if not _C.address(x):
        raise TypeError(f"this {type(x).__name__} on {x.device} has no host memory for NumPy to share; use .cpu()")
    return numpy.asarray(_ArrayMemory(x, kind.str))
