"""Mixed precision."""

from typing import Any

from . import _C, _constants
from ._guards import DecoratingGuard


class autocast(DecoratingGuard):
    def __init__(self, device_type: str, dtype: _constants.dtype | None = None, enabled: bool = True) -> None:
        self.device, self.dtype, self.enabled = device_type, dtype, enabled

    def _begin(self) -> Any:
        return _C.set_autocast(self.device, self.dtype or get_autocast_dtype(self.device), self.enabled)


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    return _C.autocast_dtype(device_type) is not None


def get_autocast_dtype(device_type: str) -> _constants.dtype:
    return _C.autocast_dtype(device_type) or (_constants.bfloat16 if device_type == "cpu" else _constants.float16)
