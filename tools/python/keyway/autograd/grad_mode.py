"""Whether calls are recorded for differentiation."""

from typing import Any

from .. import _C
from .._guards import DecoratingGuard, F


def is_grad_enabled() -> bool:
    return bool(_C.grad_enabled())


def is_inference_mode_enabled() -> bool:
    return bool(_C.inference_mode())


class _GradMode(DecoratingGuard):
    mode: bool

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """`@no_grad` needs no parentheses."""
        return cls()(args[0]) if args and callable(args[0]) else super().__new__(cls)

    def _begin(self) -> Any:
        before = _C.grad_enabled()
        _C.set_grad_enabled(self.mode)
        return before

    def _end(self, begun: Any) -> None:
        _C.set_grad_enabled(begun)


class no_grad(_GradMode):
    mode = False


class enable_grad(_GradMode):
    mode = True


class inference_mode(_GradMode):
    def __init__(self, mode: bool = True) -> None:
        self.mode = mode

    def _begin(self) -> Any:
        return _C.grad_enabled(), _C.set_inference_mode(self.mode)

    def _end(self, begun: Any) -> None:
        _C.revert(begun[1])
        _C.set_grad_enabled(begun[0])


class set_grad_enabled:
    """Acts at once, and lasts to the end of its `with` block, if it has one."""

    def __init__(self, mode: bool) -> None:
        self.mode, self.prev = mode, is_grad_enabled()
        _C.set_grad_enabled(mode)

    def __enter__(self) -> None:
        _C.set_grad_enabled(self.mode)

    def __exit__(self, *exception: object) -> None:
        _C.set_grad_enabled(self.prev)

    def __call__(self, function: F) -> F:
        self.__exit__()
        return (enable_grad if self.mode else no_grad)()(function)
