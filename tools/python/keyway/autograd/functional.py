"""The functions of `torch.autograd.functional`, on the transforms of `keyway.func`."""

from typing import Any

from .. import func as transforms
from .._ops import aten
from ..func import Function
from .function import _tupled
from .grad_mode import set_grad_enabled


def _argnums(inputs: Any) -> Any:
    return tuple(range(len(inputs))) if isinstance(inputs, tuple) else 0


def jacobian(
    func: Function, inputs: Any, create_graph: bool = False, *, vectorize: bool = False, strategy: str = "reverse-mode"
) -> Any:
    transform: Any = {"reverse-mode": transforms.jacrev, "forward-mode": transforms.jacfwd}[strategy]
    with set_grad_enabled(create_graph):
        return transform(func, _argnums(inputs))(*_tupled(inputs))


def hessian(func: Function, inputs: Any, create_graph: bool = False, *, vectorize: bool = False) -> Any:
    return jacobian(transforms.jacrev(func, _argnums(inputs)), inputs, create_graph)


def vjp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False) -> tuple[Any, Any]:
    with set_grad_enabled(create_graph):
        output, pull_back = transforms.vjp(func, *_tupled(inputs))
        found = pull_back(aten.ones_like(output) if v is None else v)
    return output, found if isinstance(inputs, tuple) else found[0]


def jvp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False) -> Any:
    with set_grad_enabled(create_graph):
        return transforms.jvp(func, _tupled(inputs), _tupled(aten.ones_like(inputs) if v is None else v))
