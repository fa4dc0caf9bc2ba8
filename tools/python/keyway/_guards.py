"""`with` blocks over the thread's dispatch state. Each undoes its own change alone, so they may end in any order."""

import functools
import inspect
import threading
from collections.abc import Callable, Generator
from typing import Any, Self, TypeVar, cast

from . import _C

F = TypeVar("F", bound=Callable[..., Any])


class _OpenGuards(threading.local):
    def __init__(self) -> None:
        self.by_owner: dict[int, list[Any]] = {}


_open = _OpenGuards()


class Guard:
    """One object may be entered again, and on several threads at once. A subclass need not call `__init__`."""

    def _begin(self) -> Any:
        raise NotImplementedError

    def _end(self, begun: Any) -> None:
        _C.revert(begun)

    def __enter__(self) -> Self:
        begun = self._begin()
        _open.by_owner.setdefault(id(self), []).append(begun)
        return self

    def __exit__(self, *exception: object) -> None:
        entries = _open.by_owner.get(id(self))
        if not entries:
            raise RuntimeError(f"this {type(self).__name__} was not entered on this thread")
        if len(entries) == 1:
            del _open.by_owner[id(self)]
        self._end(entries.pop())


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


class Acting:
    """Enters guards at once, and leaves them at the end of its `with` block, or else when it is deleted."""

    _guards: tuple[Guard, ...] = ()

    def __init__(self, *guards: Guard) -> None:
        self._thread = threading.get_ident()
        for guard in guards:
            self._guards += (guard.__enter__(),)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        guards, self._guards = self._guards, ()
        for guard in reversed(guards):
            guard.__exit__()

    def __del__(self) -> None:
        if self._guards and self._thread == threading.get_ident():
            self.__exit__()
