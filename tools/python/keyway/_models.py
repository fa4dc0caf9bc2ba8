"""Models that `torch.export` saved, and files of tensors."""

import os
import threading
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any

from . import _C
from ._creation import as_tensor
from ._tensor import Tensor

Path = str | os.PathLike[str]


def _as_tensors(values: Iterable[Any]) -> list[Tensor]:
    return [x if isinstance(x, Tensor) else as_tensor(x) for x in values]


class Model:
    """Buffers that the model writes to carry over from call to call, so calls take turns. Change a weight in place."""

    def __init__(self, path: Path, device: Any = None, *, optimize: bool = True, mmap: bool = False) -> None:
        self._session, parameters, buffers, inputs = _C.load_model(os.fspath(path), device, mmap)
        self.parameters: Mapping[str, Tensor] = MappingProxyType(dict(parameters))
        self.buffers: Mapping[str, Tensor] = MappingProxyType(dict(buffers))
        self.input_names: list[str] = inputs
        self._optimize = optimize
        self._turn = threading.RLock()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """The one output, or a tuple of them all."""
        if any(isinstance(x, Mapping) for x in args):
            raise TypeError(f"the model takes {self.input_names}, each by itself; pass a dict as model(**inputs)")
        inputs = _as_tensors((*args, *kwargs.values()))
        with self._turn:
            named = _C.run_model(self._session, [""] * len(args) + list(kwargs), inputs, self._optimize)
        outputs = tuple(output for _, output in named)
        return outputs[0] if len(outputs) == 1 else outputs


def load(path: Path, device: Any = None, *, optimize: bool = True, mmap: bool = False) -> Model:
    """Without `optimize`, the model runs node by node. With `mmap`, the file must not change while it is in use."""
    return Model(path, device, optimize=optimize, mmap=mmap)


def load_tensors(path: Path, *, mmap: bool = False) -> dict[str, Tensor]:
    """The tensors of a safetensors file, or that of a .npy file under the name ""."""
    return {name or "": tensor for name, tensor in _C.read_tensors(os.fspath(path), mmap)}


def save_tensors(tensors: Mapping[str, Tensor], path: Path) -> None:
    if not isinstance(tensors, Mapping):
        raise TypeError(f"save_tensors takes a dict of tensors by name, not a {type(tensors).__name__}")
    _C.write_tensors(os.fspath(path), list(tensors), _as_tensors(tensors.values()))
