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


def _source(file: Path | bytes) -> tuple[str | None, bytes]:
    return (None, bytes(file)) if isinstance(file, bytes | bytearray | memoryview) else (os.fsdecode(file), b"")


class Model:
    """Buffers that the model writes to carry over from call to call, so calls take turns. Change a weight in place."""

    def __init__(
        self,
        path: Path | bytes,
        device: Any = None,
        *,
        optimize: bool = True,
        mmap: bool = False,
        program: str | None = None,
        threads: int = 0,
    ) -> None:
        [(_, session)] = _C.load_sessions(*_source(path), device, mmap, str(program or ""))
        self._adopt(session, optimize, threads, threading.RLock())

    def _adopt(self, session: Any, optimize: bool, threads: int, turn: Any) -> "Model":
        self._session, self._optimize, self._turn = session, optimize, turn
        parameters, buffers, inputs, keys = _C.describe_session(session)
        self.parameters: Mapping[str, Tensor] = MappingProxyType(dict(parameters))
        self.buffers: Mapping[str, Tensor] = MappingProxyType(dict(buffers))
        self.input_names: list[str] = inputs
        self.output_keys: list[str] = keys  # Where each output was in the result of `forward`: "logits", "layers.0".
        _C.set_session_threads(session, threads)
        return self

    def cancel(self) -> None:
        """From any thread: the call under way, or else the next, raises RuntimeError."""
        _C.cancel_session(self._session)

    def reset(self) -> None:
        """Gives the buffers that the model writes to their saved values again."""
        with self._turn:
            _C.reset_session(self._session)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """The one output, or a tuple of them all."""
        if any(isinstance(x, Mapping) for x in args):
            raise TypeError(f"the model takes {self.input_names}, each by itself; pass a dict as model(**inputs)")
        inputs = _as_tensors((*args, *kwargs.values()))
        with self._turn:
            named = _C.run_model(self._session, [""] * len(args) + list(kwargs), inputs, self._optimize)
        outputs = tuple(output for _, output in named)
        return outputs[0] if len(outputs) == 1 else outputs


def load(
    path: Path | bytes,
    device: Any = None,
    *,
    optimize: bool = True,
    mmap: bool = False,
    program: str | None = None,
    threads: int = 0,
) -> Model:
    """Without `optimize`, the model runs node by node. With `mmap`, the file must not change while it is in use."""
    return Model(path, device, optimize=optimize, mmap=mmap, program=program, threads=threads)


def load_programs(
    path: Path | bytes, device: Any = None, *, optimize: bool = True, mmap: bool = False, threads: int = 0
) -> dict[str, Model]:
    """Every program of an archive. They share the weights and the buffers that have the same names."""
    sessions, turn = _C.load_sessions(*_source(path), device, mmap, None), threading.RLock()
    return {name: Model.__new__(Model)._adopt(session, optimize, threads, turn) for name, session in sessions}


def load_extra_file(path: Path | bytes, name: str) -> str:
    """One of the `extra_files` of `torch.export.save`."""
    if (text := _C.read_extra(*_source(path), name)) is None:
        raise KeyError(f"the archive has no extra file called {name!r}")
    return str(text)


def load_tensors(path: Path, *, mmap: bool = False) -> dict[str, Tensor]:
    """The tensors of a safetensors or .npz file, or that of a .npy file under the name ""."""
    found = _C.read_tensors(os.fspath(path), mmap)
    unnamed = "arr_{}" if os.fspath(path).lower().endswith(".npz") or len(found) > 1 else ""
    return {name or unnamed.format(i): tensor for i, (name, tensor) in enumerate(found)}


def save_tensors(tensors: Mapping[str, Tensor], path: Path) -> None:
    if not isinstance(tensors, Mapping):
        raise TypeError(f"save_tensors takes a dict of tensors by name, not a {type(tensors).__name__}")
    _C.write_tensors(os.fspath(path), list(tensors), _as_tensors(tensors.values()))
