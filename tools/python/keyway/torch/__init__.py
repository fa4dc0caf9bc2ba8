"""Keyway's devices under unmodified PyTorch: after `import keyway.torch`, `model.to("acme")` works.

docs/pytorch.md describes it.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from . import _shim

__all__ = ["Report", "compare", "device_name", "devices", "report", "reset_report"]

_OWN_BACKENDS = ("cuda", "opencl")


@dataclass(frozen=True)
class Report:
    """Where the operator calls on the devices have run."""

    served: int
    """Calls that Keyway served."""
    keyway_cpu: dict[str, int]
    """By operator, the calls that a backend left to Keyway's CPU kernels."""
    pytorch_cpu: dict[str, int]
    """By operator, the calls that Keyway lacks, which went to PyTorch's CPU kernels."""


def report() -> Report:
    return Report(*torch.ops._keyway.report())


def reset_report() -> None:
    torch.ops._keyway.reset_report()


def devices() -> list[str]:
    """Keyway's name for each of PyTorch's indices, such as ["acme:0", "opencl:0"]."""
    return list(torch.ops._keyway.device_names())


@contextlib.contextmanager
def compare(case: str | os.PathLike[str] = "difference.jsonl") -> Iterator[None]:
    """Repeats each call and compiled subgraph of the current device's backend on the CPU.

    The first that differs raises a RuntimeError, and its smallest form is written to `case` for `keyway replay`.
    """
    torch.ops._keyway.compare("begin", [devices()[torch.accelerator.current_device_index()], "cpu", os.fspath(case)])
    try:
        yield
    finally:
        torch.ops._keyway.compare("end", [])


def _choose_backends(loaded: list[str]) -> list[str]:
    asked = list(dict.fromkeys(os.environ.get("KEYWAY_TORCH_DEVICES", "").replace(",", " ").lower().split()))
    by_lower_case = {name.lower(): name for name in loaded}
    for name in asked:
        if name not in by_lower_case:
            raise ImportError(f'KEYWAY_TORCH_DEVICES names "{name}", but the backends loaded are {sorted(loaded)}')
    vendors = ["lazy"] if "lazy" in loaded else sorted(name for name in loaded if name not in _OWN_BACKENDS)
    return [by_lower_case[name] for name in asked] or vendors or sorted(loaded)


def _can_name_a_device(name: str) -> bool:
    """PyTorch keeps "cuda", "opencl" and more for itself, and reads a digit as part of an index."""
    if hasattr(torch, name) or not name.replace("_", "").isalpha():
        return False
    try:
        torch.device(name)
    except RuntimeError:
        return True
    return False


def _attach() -> str:
    taken_by = torch._C._get_privateuse1_backend_name()
    if taken_by != "privateuseone":
        raise ImportError(f'keyway.torch needs PyTorch\'s one PrivateUse1 key, but the backend "{taken_by}" has it')
    _shim.load()
    backends = _choose_backends(torch.ops._keyway.start())
    name = backends[0] if len(backends) == 1 and _can_name_a_device(backends[0]) else "keyway"
    torch.utils.rename_privateuse1_backend(name)
    torch.ops._keyway.attach(backends)

    torch.ops._keyway.recognize_slices(torch.UntypedStorage(1)[:])

    from . import _compile, _derivatives, _device, _trainers

    torch._register_device_module(name, _device)
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    _compile.register()
    _derivatives.register()
    _trainers.register(name)
    if torch.distributed.is_available():
        from . import _distributed

        _distributed.register(name)
    return name


device_name = _attach()
"""What PyTorch calls the devices: the one vendor's name, or else "keyway"."""
