"""Tensors with no data, on any device. The `fake` plugin handles their calls, so none need come back to Python."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from .. import _C, _constants
from .._errors import DataDependentOutputException
from .._flat_call import Flat
from .._ops import OpOverload, aten
from .._tensor import Parameter, Tensor
from ..utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack, native_modes
from ._native import NativeTensor

DynamicOutputShapeException = DataDependentOutputException


class FakeTensor(NativeTensor):
    def __new__(cls, fake_mode: FakeTensorMode, elem: Tensor, device: Any) -> Any:
        return fake_mode.from_tensor(elem, device=device)

    fake_device = property(_C.device)

    @staticmethod
    def from_tensor(t: Tensor, fake_mode: FakeTensorMode) -> Tensor:
        return fake_mode.from_tensor(t)

    @property
    def fake_mode(self) -> FakeTensorMode:
        """That which made it, or a new one if that has been dropped."""
        return native_modes.get(_C.identity(self)) or FakeTensorMode()

    @property
    def constant(self) -> Any:
        """The real value of one element that comes from literals alone, or None."""
        try:
            return (
                _C.from_numbers([aten._local_scalar_dense(self)], self.shape, self.dtype) if self.numel() == 1 else None
            )
        except DataDependentOutputException:
            return None

    def _recipe(self) -> tuple[Any, ...]:
        return _fake_like, self.fake_mode, self.shape, self.stride(), self.dtype, self.device


def _fake_like(mode: FakeTensorMode, size: Any, stride: Any, dtype: Any, device: Any) -> Any:
    with mode:
        return aten.empty_strided(size, stride, dtype=dtype, device=device)


class FakeTensorMode(TorchDispatchMode):
    """Under it every result is fake. Real tensors may be read, unless `allow_non_fake_inputs` is False."""

    def __init__(
        self,
        *,
        allow_non_fake_inputs: bool = True,
        allow_fallback_kernels: bool = True,
        static_shapes: bool | None = None,
    ) -> None:
        """Sizes are always static, and no call falls back to real kernels."""
        self.allow_non_fake_inputs = allow_non_fake_inputs
        self._mode = _C.new_fake_mode()
        sample = _C.to_fake(self._mode, _C.from_numbers([], [0], _constants.uint8), None)
        native_modes[_C.identity(self._mode)] = native_modes[_C.identity(sample)] = self

    def _begin(self) -> Any:
        _C.push_fake_mode(self._mode)
        if self.allow_non_fake_inputs and type(self).__torch_dispatch__ is FakeTensorMode.__torch_dispatch__:
            return [self._mode]
        _C.push_mode(self, True)
        return [self, self._mode]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None) -> Any:
        if not self.allow_non_fake_inputs and func is not aten.lift_fresh.default:
            for x in Flat((args, kwargs)).tensors:
                if not is_fake(x):
                    raise AssertionError(f"{func} got the real {_C.value_text(x)}; convert it with from_tensor first")
        return func._call_plainly(*args, **(kwargs or {}))

    def from_tensor(
        self, tensor: Tensor, *, device: _constants.device | str | None = None, static_shapes: bool | None = None
    ) -> Tensor:
        fake: Tensor = _C.to_fake(self._mode, tensor, device)
        if isinstance(tensor, Parameter):
            fake._is_param = True
        return fake

    def is_our_fake(self, x: object) -> bool:
        return isinstance(x, FakeTensor) and x.fake_mode is self

    def __deepcopy__(self, memo: dict[int, Any]) -> FakeTensorMode:
        return self

    def __reduce__(self) -> Any:
        return FakeTensorMode, (), {"allow_non_fake_inputs": self.allow_non_fake_inputs}


def maybe_get_fake_mode(x: object) -> FakeTensorMode | None:
    if isinstance(x, FakeTensor):
        return x.fake_mode
    return next(filter(None, map(maybe_get_fake_mode, _C.inner_tensors(x))), None) if isinstance(x, Tensor) else None


def is_fake(x: object) -> bool:
    return isinstance(x, FakeTensor) or (isinstance(x, Tensor) and any(map(is_fake, _C.inner_tensors(x))))


def is_fake_tensor(x: object) -> bool:
    return isinstance(x, FakeTensor)


@contextlib.contextmanager
def unset_fake_temporarily() -> Iterator[FakeTensorMode | None]:
    entered = [mode for mode in _get_current_dispatch_mode_stack() if isinstance(mode, FakeTensorMode)]
    for mode in reversed(entered):
        mode.__exit__()
    try:
        yield entered[-1] if entered else None
    finally:
        for mode in entered:
            mode.__enter__()


def _is_tensor_constructor(func: OpOverload) -> bool:
    takes_tensors = any("Tensor" in argument.type for argument in func._schema.arguments)
    return not takes_tensors and [result.type for result in func._schema.returns] == ["Tensor"]
