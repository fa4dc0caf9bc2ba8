"""The device's module, `torch.acme`, with the functions that PyTorch and its users expect of `torch.cuda`."""

import contextlib
import ctypes
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch.accelerator import (
    current_stream,
    empty_cache,
    max_memory_allocated,
    max_memory_reserved,
    memory_allocated,
    memory_reserved,
    memory_stats,
    reset_accumulated_memory_stats,
    reset_peak_memory_stats,
    set_stream,
    synchronize,
)

__all__ = [
    "current_stream",
    "empty_cache",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "reset_accumulated_memory_stats",
    "reset_peak_memory_stats",
    "set_stream",
    "synchronize",
]

Device: TypeAlias = torch.device | str | int | None
Stream = torch.Stream
Event = torch.Event


def _index(device: Device) -> int:
    index = torch.device(device).index if isinstance(device, str | torch.device) else device
    return current_device() if index is None else index


def device_count() -> int:
    return len(torch.ops._keyway.device_names())


def is_available() -> bool:
    return device_count() > 0


_initialized = True  # Without it, torch.utils.checkpoint does not replay the random numbers.


def is_initialized() -> bool:
    return _initialized


def _is_in_bad_fork() -> bool:
    """A backend that cannot survive a fork says so itself, when it is used."""
    return False


def get_device_name(device: Device = None) -> str:
    return str(torch.ops._keyway.device_names()[_index(device)])


@dataclass(frozen=True)
class DeviceProperties:
    name: str
    total_memory: int


def get_device_properties(device: Device = None) -> DeviceProperties:
    return DeviceProperties(get_device_name(device), mem_get_info(device)[1])


def mem_get_info(device: Device = None) -> tuple[int, int]:
    """The bytes that this process has not taken, and all of them."""
    free, total = torch.accelerator.get_memory_info(_index(device))
    return free, total


def memory_summary(device: Device = None, abbreviated: bool = False) -> str:
    stats = memory_stats(_index(device))
    lines = [f"{get_device_name(device):<16}{'Now (MiB)':>12}{'Peak (MiB)':>12}"]
    for kind in "allocated", "reserved":
        figures = (stats[f"{kind}_bytes.all.{when}"] / 2**20 for when in ("current", "peak"))
        lines.append(f"{kind.capitalize():<16}" + "".join(f"{figure:12.1f}" for figure in figures))
    return "\n".join([*lines, f"Failed allocations: {stats['num_ooms']}"])


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return torch.bfloat16 in torch.accelerator.get_device_capability()["supported_dtypes"]


def current_device() -> int:
    return int(torch.accelerator.current_device_index())


def set_device(device: Device) -> None:
    torch.accelerator.set_device_index(_index(device))


class device(torch.accelerator.device_index):  # type: ignore[misc]
    def __init__(self, device: Device) -> None:
        super().__init__(_index(device))


def default_stream(device: Device = None) -> torch.Stream:
    current = current_stream(_index(device))
    return torch.Stream(stream_id=0, device_index=current.device_index, device_type=current.device_type)


@contextlib.contextmanager
def stream(stream: torch.Stream | None) -> Iterator[None]:
    with contextlib.nullcontext() if stream is None else stream:
        yield


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def _generator(device: Device = None) -> torch.Generator:
    return torch.ops._keyway.default_generator(_index(device))


def manual_seed(seed: int) -> None:
    _generator().manual_seed(seed)


def manual_seed_all(seed: int) -> None:
    """It starts no driver, as torch.manual_seed calls it in every program."""
    torch.ops._keyway.seed_all(ctypes.c_int64(seed).value)


def seed() -> None:
    _generator().seed()


def seed_all() -> None:
    manual_seed_all(_generator().seed())


def initial_seed() -> int:
    return int(_generator().initial_seed())


def get_rng_state(device: Device = None) -> torch.Tensor:
    return _generator(device).get_state()


def set_rng_state(new_state: torch.Tensor, device: Device = None) -> None:
    _generator(device).set_state(new_state)


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: list[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
