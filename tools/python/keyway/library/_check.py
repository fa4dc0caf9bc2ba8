"""Whether an operator's registrations agree with what its kernel does."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from .. import _C
from .._aot import aot_function
from .._flat_call import Flat
from .._ops import OpOverload, aten
from .._subclasses import FakeTensorMode
from ..utils._pytree import tree_map_only
from ._rules import overload_of


class OpCheckError(Exception):
    pass


def _require(holds: Any, complaint: str) -> None:
    if not holds:
        raise OpCheckError(complaint)


def _same(firsts: list[Any], seconds: list[Any]) -> bool:
    pairs = zip(firsts, seconds, strict=True)
    return all(a.shape == b.shape and aten.allclose(a, b, equal_nan=True) for a, b in pairs)


def _check_schema(op: OpOverload, args: Any, kwargs: Any) -> None:
    given = [Flat(value).tensors for value in op._schema._all_arguments(args, kwargs)]
    before = [[x.detach().clone() for x in tensors] for tensors in given]
    made = set(map(_C.storage_identity, Flat(op(*args, **kwargs)).tensors))
    for argument, now, earlier in zip(op._schema.arguments, given, before, strict=True):
        _require(argument.is_write or _same(now, earlier), f"{argument.name} is written, but not in the schema")
        is_aliased = made & set(map(_C.storage_identity, now))
        _require(argument.alias_info or not is_aliased, f"a result aliases {argument.name}, but not in the schema")


def _check_autograd(op: OpOverload, args: Any, kwargs: Any) -> None:
    is_served = any(map(op.has_kernel_for_dispatch_key, ("Autograd", "AutogradCPU", "CompositeImplicitAutograd")))
    is_needed = any(x.requires_grad for x in Flat((args, kwargs)).tensors) and op.namespace != "aten"
    _require(is_served or not is_needed, "its arguments require gradients, but it has no autograd kernel")


def _check_fake(op: OpOverload, args: Any, kwargs: Any) -> None:
    mode = FakeTensorMode()
    fake_args, fake_kwargs = tree_map_only(_C.TensorBase, mode.from_tensor, (args, kwargs))
    with mode:
        fake = op(*fake_args, **fake_kwargs)
    real, fake = ([(x.dtype, x.shape, x.stride()) for x in Flat(made).tensors] for made in (op(*args, **kwargs), fake))
    _require(real == fake, f"the kernel gives {real}, but the fake impl gives {fake}")


def _check_aot(op: OpOverload, args: Any, kwargs: Any) -> None:
    def observe(function: Any, args: Any) -> list[Any]:
        outputs, learned = Flat(function(*args)).tensors, [x for x in Flat(args).tensors if x.requires_grad]
        losses = [y.abs().sum() for y in outputs if y.requires_grad]
        grads = _C.gradients(losses, learned, [], False, False, True) if losses and learned else []
        return Flat((outputs, args, grads)).tensors

    def call(*args: Any) -> Any:
        return op(*args, **kwargs)

    eager, traced = observe(call, copy.deepcopy(args)), observe(aot_function(call), args)
    _require(len(eager) == len(traced) and _same(eager, traced), "its traced form gives other results or gradients")


_CHECKS: dict[str, Callable[[OpOverload, Any, Any], None]] = {
    "test_schema": _check_schema,
    "test_autograd_registration": _check_autograd,
    "test_faketensor": _check_fake,
    "test_aot_dispatch_static": _check_aot,
    "test_aot_dispatch_dynamic": _check_aot,  # Sizes are never symbolic here.
}
_USUAL = tuple(name for name in _CHECKS if "static" not in name)


def opcheck(
    op: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any] | None = None,
    *,
    test_utils: str | Sequence[str] = _USUAL,
    raise_exception: bool = True,
) -> dict[str, Any]:
    names = [test_utils] if isinstance(test_utils, str) else test_utils
    if not set(names) <= set(_CHECKS):
        raise ValueError(f"test_utils must be among {list(_CHECKS)}, not {test_utils!r}")
    if not hasattr(op, "_name"):
        raise ValueError(f"opcheck needs an overload or a custom operator, not {op!r}")
    outcomes: dict[str, Any] = dict.fromkeys(names, "SUCCESS")
    for name in names:
        copies = tree_map_only(
            _C.TensorBase, lambda x: x.detach().clone().requires_grad_(x.requires_grad), (args, kwargs or {})
        )
        try:
            _CHECKS[name](overload_of(op), *copies)
        except Exception as error:
            if raise_exception:
                raise OpCheckError(f"{name} failed: {error}") from error
            outcomes[name] = error
    return outcomes
