"""Questions about a tensor's geometry, which a subclass may have its dispatch hook answer.

The hook gets PyTorch's operator for the question, and gives None for the usual answer. Only Python asks: the layers and
kernels in C read the geometry that the tensor was made with.
"""

from collections.abc import Callable
from typing import Any

from . import _C, _constants, _ops
from ._constants import Size, contiguous_format
from ._errors import Declined
from ._guards import ServiceGuard


def _query(topic: str, *names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The hook is asked with the first name, or with the last if there are further arguments."""

    def define(usual: Callable[..., Any]) -> Callable[..., Any]:
        def answer(x: Any, *args: Any) -> Any:
            if topic not in x._asks or _C.thread_keys(False) & _C.keys_of("Python"):
                return usual(x, *args)
            op = _ops.overload(names[-1] if args else names[0])
            with ServiceGuard(_C.below_autograd, True):
                given = _ops.ask_hook(type(x), op, (type(x),), (x, *args), {})
            if given is NotImplemented:
                raise Declined(f"{op}: the __torch_dispatch__ of {type(x).__name__} declined the call")
            return usual(x, *args) if given is None else given

        _ops.python_bodies.update(dict.fromkeys(names, answer))
        return answer

    return define


dim = _query("sizes", "aten::dim")(_C.dim)
numel = _query("sizes", "aten::numel")(_C.numel)
sizes = _query("sizes", "aten::sym_size")(_C.sizes)
strides = _query("strides", "aten::sym_stride")(_C.strides)
storage_offset = _query("sizes", "aten::storage_offset")(_C.offset)
device = _query("device", "prim::device")(_C.device)
layout = _query("layout", "prim::layout")(_C.layout)
_ops.python_bodies.update({"aten::size": sizes, "aten::stride": strides})


def _has_format(x: Any, memory_format: _constants.memory_format = contiguous_format) -> bool:
    return bool(_ops.aten.sym_is_contiguous.default._decompose(x, memory_format))


is_contiguous = _query("strides", "aten::is_contiguous", "aten::is_contiguous.memory_format")(_has_format)


@_query("strides", "aten::is_strides_like_format")
def is_strides_like_format(x: Any, memory_format: _constants.memory_format) -> bool:
    order = dim_order(x)
    is_channels_last = order == (0, *range(2, len(order)), 1)
    return (
        is_channels_last
        and {4: _constants.channels_last, 5: _constants.channels_last_3d}.get(len(order)) is memory_format
    )


@_query("strides", "aten::is_non_overlapping_and_dense")
def is_non_overlapping_and_dense(x: Any) -> bool:
    expected = 1
    for stride, size in sorted(zip(_C.strides(x), _C.sizes(x), strict=True)):
        if size > 1 and stride != expected:
            return not _C.numel(x)
        expected *= size
    return True


def dim_order(x: Any) -> tuple[int, ...]:
    """From the outermost in memory."""
    steps = _C.strides(x)
    return tuple(sorted(range(len(steps)), key=lambda d: -steps[d]))


def shape(x: Any) -> Size:
    return Size(sizes(x) if x._asks else _C.sizes(x))


def is_same_size(x: Any, other: Any) -> bool:
    return shape(x) == shape(other)


_ops.python_bodies["aten::is_same_size"] = is_same_size
