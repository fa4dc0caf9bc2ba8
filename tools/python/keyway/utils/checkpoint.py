"""Saving memory by computing again, in the backward pass, what the forward pass would have kept."""

import contextlib
from collections.abc import Callable
from typing import Any

from .. import _C, random
from .._flat_call import Flat
from ..amp import autocast, get_autocast_dtype, is_autocast_enabled
from ..autograd.grad_mode import enable_grad
from ..autograd.graph import saved_tensors_hooks


class CheckpointError(RuntimeError):
    pass


class _Region:
    """One call. Its graph keeps only the number of each saved tensor."""

    def __init__(self, function: Callable[..., Any], inputs: Flat, preserves_rng: bool, context: Any) -> None:
        self.function, self.inputs, self.context = function, inputs, context
        self.versions = list(map(_C.tensor_version, inputs.tensors))
        devices = {x.device for x in inputs.tensors if not x.is_meta}
        self.devices, self.rng_states = devices, random._states(devices) if preserves_rng else []
        kinds = {"cpu", *(device.type for device in devices)}
        self.autocasts = [autocast(kind, get_autocast_dtype(kind), is_autocast_enabled(kind)) for kind in kinds]
        self.n_saved = 0
        self.recomputed: dict[int, Any] = {}

    def run(self, pack: Callable[[Any], Any], context: Any) -> Any:
        args, kwargs = self.inputs.rebuild(self.inputs.tensors)
        with saved_tensors_hooks(pack, self.unpack), context:
            return self.function(*args, **kwargs)

    def number(self, x: Any) -> int:
        self.n_saved += 1
        return self.n_saved - 1

    def recompute(self) -> None:
        if self.versions != list(map(_C.tensor_version, self.inputs.tensors)):
            raise CheckpointError("an input of a checkpoint was modified in place before the backward pass")
        saved: list[Any] = []

        def keep(x: Any) -> int:
            saved.append(x.detach())
            self.recomputed[len(saved) - 1] = saved[-1]
            return len(saved) - 1

        with contextlib.ExitStack() as stack:
            stack.enter_context(random.fork_rng(self.devices, bool(self.rng_states)))
            for guard in (enable_grad(), *self.autocasts):
                stack.enter_context(guard)
            random._restore(self.rng_states)
            self.run(keep, self.context)
        if len(saved) != self.n_saved:
            raise CheckpointError(f"a checkpoint saved {self.n_saved} tensors at first, but now {len(saved)}")

    def unpack(self, number: int) -> Any:
        if number not in self.recomputed:
            self.recompute()
        return self.recomputed.pop(number)


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    context_fn: Callable[[], tuple[Any, Any]] = lambda: (contextlib.nullcontext(), contextlib.nullcontext()),
    **kwargs: Any,
) -> Any:
    """It works as PyTorch's does with `use_reentrant=False`, which serves every use of the other form too."""
    first_context, later_context = context_fn()
    region = _Region(function, Flat((args, kwargs)), preserve_rng_state, later_context)
    return region.run(region.number, first_context)
