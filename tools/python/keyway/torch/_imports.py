"""Work that waits until the program imports a module, as importing Dynamo or Lightning takes seconds."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any


class _Watcher:
    def __init__(self, name: str, work: Callable[[ModuleType], object]) -> None:
        self._name, self._work = name, work

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name == self._name else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_work(module: ModuleType) -> None:
                execute(module)
                self._work(module)

            spec.loader.exec_module = execute_and_work
        return spec or None


def when_imported(name: str, work: Callable[[ModuleType], object]) -> None:
    if name in sys.modules:
        work(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Watcher(name, work))
