"""The named tuples that functions such as `keyway.max` give."""

import functools
import operator
from typing import Any

from . import _ops
from .utils._pytree import register_pytree_node


class _Results(tuple[Any, ...]):
    __slots__ = ()
    __match_args__: tuple[str, ...]

    def __repr__(self) -> str:
        fields = ",\n".join(f"{name}={value!r}" for name, value in zip(self.__match_args__, self, strict=True))
        return f"{__name__}.{type(self).__name__}(\n{fields})"


@functools.cache
def _class_named(name: str, fields: tuple[str, ...]) -> type:
    members = {field: property(operator.itemgetter(i)) for i, field in enumerate(fields)}
    made = type(name, (_Results,), members | {"__slots__": (), "__match_args__": fields, "__module__": __name__})
    register_pytree_node(made, lambda results: (list(results), None), lambda results, _: made(results))
    return made


@functools.cache
def _class_for(name: str) -> type:
    op = _ops.overload(name)
    fields = tuple(result.name for result in op._schema.returns)
    return _class_named(op._opname.strip("_"), fields) if len(fields) > 1 and all(fields) else tuple


def _named(name: str, results: tuple[Any, ...]) -> Any:
    return _class_for(name)(results)


def __getattr__(name: str) -> type:
    for found in map(_class_for, _ops.registry().get(f"aten::{name}", ())):
        if found is not tuple:
            return found
    raise AttributeError(f"no function {name!r} gives a named tuple")
