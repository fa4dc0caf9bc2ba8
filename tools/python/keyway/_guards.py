"""`with` blocks over the thread's dispatch state."""

import functools
import inspect
import threading
from collections.abc import Callable, Generator
from typing import Any, Self, TypeVar, cast

from . import _C

F = TypeVar("F", bound=Callable[..., Any])


class _OpenGuards(threading.local):
    def __init__(self) -> None:
        self.by_owner: dict[int, list[_C.Value]] = {}


_open = _OpenGuards()


class Guard:
    """One object may be entered again, and on several threads at once. A subclass need not call `__init__`."""

    def _begin(self) -> Any:
        raise NotImplementedError

    def __enter__(self) -> Self:
        handle = self._begin()
        _open.by_owner.setdefault(id(self), []).append(handle)
        return self

    def __exit__(self, *exception: object) -> None:
        handles = _open.by_owner.get(id(self))
        if not handles:
            raise RuntimeError(f"this {type(self).__name__} was not entered on this thread")
        _C.end_guard(handles.pop())
        if not handles:
            del _open.by_owner[id(self)]


class DecoratingGuard(Guard):
    def __call__(self, function: F) -> F:
        @functools.wraps(function)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        @functools.wraps(function)
        def guarded_steps(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            steps = function(*args, **kwargs)
            resume, given = steps.send, None
            while True:
                try:
                    with self:
                        item = resume(given)
                except StopIteration as end:
                    return end.value
                try:
                    resume, given = steps.send, (yield item)
                except BaseException as thrown:
                    resume, given = steps.throw, thrown

        return cast(F, guarded_steps if inspect.isgeneratorfunction(function) else guarded)


class ServiceGuard(DecoratingGuard):
    """The guard that a service of the extension makes of some arguments."""

    def __init__(self, service: Callable[..., Any], *args: Any) -> None:
        self._service, self._args = service, args

    def _begin(self) -> Any:
        return self._service(*self._args)
