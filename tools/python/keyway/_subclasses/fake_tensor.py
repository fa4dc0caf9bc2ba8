"""Tensors with no data, on any device. The `fake` plugin handles their calls, so none comes back to Python."""

from typing import Any

from .. import _C, _constants
from .._guards import Guard
from .._subclassing import native_classes
from .._tensor import Tensor
from ..overrides import _disabled_torch_function_impl


class FakeTensor(Tensor):
    __torch_function__: Any = _disabled_torch_function_impl


native_classes["FakeTensor"] = FakeTensor


class FakeTensorMode(Guard):
    """Under it every result is fake. Real tensors may always be read, whatever `allow_non_fake_inputs` says."""

    def __init__(self, *, allow_non_fake_inputs: bool = True) -> None:
        self._mode = _C.new_fake_mode()

    def _begin(self) -> Any:
        return _C.enter_fake_mode(self._mode)

    def from_tensor(self, tensor: Tensor, *, device: _constants.device | str | None = None) -> Tensor:
        fake: Tensor = _C.to_fake(self._mode, tensor, device)
        return fake


def is_fake(x: object) -> bool:
    return isinstance(x, FakeTensor) or (isinstance(x, Tensor) and any(map(is_fake, _C.inner_tensors(x))))
