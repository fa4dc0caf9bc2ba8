"""Tells accelerate, which Hugging Face's Trainer asks, and Lightning of the device, by settings and registries."""

import functools
import importlib
import os
from types import ModuleType
from typing import Any

import torch

from . import _device
from ._imports import when_imported


def _is_first_choice() -> bool:
    return _device.is_available() and not torch.cuda.is_available()


def _tell_accelerate(name: str, _: ModuleType) -> None:
    if _is_first_choice() and os.environ.get("ACCELERATE_USE_CPU", "false").lower() in ("false", "0"):
        os.environ.setdefault("ACCELERATE_TORCH_DEVICE", name)


def _tell_lightning(name: str, lightning: ModuleType) -> None:
    accelerators = importlib.import_module(f"{lightning.__name__}.accelerators")
    strategies = importlib.import_module(f"{lightning.__name__}.strategies")

    class Accelerator(accelerators.Accelerator):  # type: ignore[misc, name-defined]
        is_available = staticmethod(_device.is_available)
        setup_device = staticmethod(_device.set_device)
        teardown = staticmethod(_device.empty_cache)
        get_device_stats = staticmethod(_device.memory_stats)

        @staticmethod
        def name() -> str:
            return name

        @staticmethod
        def auto_device_count() -> int:
            return 1

        @staticmethod
        def parse_devices(devices: int | str | list[int]) -> list[int]:
            if isinstance(devices, str) and "," in devices:
                return [int(index) for index in devices.split(",") if index.strip()]
            if isinstance(devices, int | str):
                return list(range(_device.device_count() if int(devices) == -1 else int(devices)))
            return list(devices)

        @staticmethod
        def get_parallel_devices(devices: list[int]) -> list[torch.device]:
            return [torch.device(name, index) for index in devices]

    class OneDevice(strategies.SingleDeviceStrategy):  # type: ignore[misc, name-defined]
        """Lightning's own gives the CPU to an accelerator that it does not know."""

        parallel_devices: Any = None  # The Trainer sets it.

        @property
        def root_device(self) -> Any:
            if len(self.parallel_devices) > 1:
                raise ValueError(f'{len(self.parallel_devices)} devices need a strategy, such as strategy="ddp"')
            return self.parallel_devices[0]

    accelerators.AcceleratorRegistry.register(name, Accelerator, override=True)
    strategies.StrategyRegistry.register(f"single_{name}", OneDevice, override=True)
    if _is_first_choice() and os.environ.setdefault("PL_TRAINER_ACCELERATOR", name) == name:
        os.environ.setdefault("PL_TRAINER_STRATEGY", f"single_{name}")


def register(name: str) -> None:
    when_imported("accelerate.state", functools.partial(_tell_accelerate, name))
    for package in "lightning.pytorch", "pytorch_lightning":
        when_imported(package, functools.partial(_tell_lightning, name))
