"""Builds the C++ shim against the installed PyTorch, once, and loads it."""

import ctypes
import fcntl
import hashlib
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import torch

from .._trust import require_trusted

SOURCES = Path(__file__).resolve().parent / "shim"
SONAME = "libkeyway.so.1"
PROGRESS_SECONDS = 5


def cached_path() -> Path:
    """Its name changes with PyTorch's version and with the sources. Keyway's ABI is stable, so it is no part of it."""
    digest = hashlib.sha256(f"{torch.version.git_version} {torch.compiled_with_cxx11_abi()}".encode())
    for source in sorted([*SOURCES.glob("*.cpp"), *SOURCES.glob("*.h")]):
        digest.update(source.read_bytes())
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    directory = Path(os.environ.get("KEYWAY_TORCH_CACHE") or caches / "keyway" / "torch")
    return directory / f"shim-{torch.__version__}-{digest.hexdigest()[:16]}.so"


def _loaded_library() -> Path:
    mappings = Path("/proc/self/maps").read_text().splitlines()
    return next(Path(line.split(maxsplit=5)[-1]) for line in mappings if "/libkeyway.so" in line)


def _keyway_includes(library: Path) -> list[Path]:
    generated = library.parent / "plugin-api"
    if generated.is_dir():  # A build tree, whose other headers are among the sources.
        return [generated / "installed", generated / "include", SOURCES.parents[4] / "plugin-api" / "include"]
    return [library.parent.parent / "include"]


def _compile_command(output: Path) -> list[str]:
    from torch.utils import cpp_extension  # Slow to import, and needed only here.

    library = _loaded_library()
    return [
        *shlex.split(os.environ.get("CXX") or "c++"),
        *("-std=c++20", "-O1", "-fPIC", "-fvisibility=hidden", "-shared"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *(
            f"-isystem{path}"
            for path in [*cpp_extension.include_paths(), Path(torch.__file__).parent / "include/kineto"]
        ),
        *(f"-I{path}" for path in [SOURCES, *_keyway_includes(library)]),
        *("-x", "c++", "-", "-x", "none", str(library), "-o", str(output)),
        *(f"-L{path}" for path in cpp_extension.library_paths()),
        *("-lc10", "-ltorch_cpu"),
    ]


def _compile(output: Path) -> None:
    command = _compile_command(output)
    names = ["libraries.h", *sorted(source.name for source in SOURCES.glob("*.cpp"))]
    unit: str | None = "".join(f'#include "{name}"\n' for name in names)
    try:
        compiler = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    except OSError as error:
        raise ImportError(
            f"keyway.torch needs a C++20 compiler once, but cannot run {command[0]}: {error.strerror}. Set CXX, or run "
            f"`python -m keyway.torch` where there is one, and copy the file that it names to {output.parent}"
        ) from error
    started = time.monotonic()
    print(f"keyway: building the bridge to PyTorch {torch.__version__}, once ", end="", file=sys.stderr, flush=True)
    while compiler.returncode is None:
        try:
            _, complaints = compiler.communicate(unit, timeout=PROGRESS_SECONDS)
        except subprocess.TimeoutExpired:
            unit = None
            print(".", end="", file=sys.stderr, flush=True)
    print(f" {time.monotonic() - started:.0f} s", file=sys.stderr)
    if compiler.returncode != 0:
        raise ImportError(f"the bridge to PyTorch {torch.__version__} did not build:\n{complaints[:4000]}")


def _build(path: Path) -> None:
    unfinished = path.with_suffix(".part")
    with open(path.parent / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # The ranks of one job all arrive here at once.
        try:
            if not path.exists():
                _compile(unfinished)
                unfinished.chmod(0o755)
                unfinished.rename(path)
        finally:
            unfinished.unlink(missing_ok=True)


def load() -> None:
    ctypes.CDLL(SONAME)  # The shim has no search path: it takes the process's one copy.
    path = cached_path()
    path.parent.mkdir(0o755, parents=True, exist_ok=True)
    require_trusted(path.parent, "KEYWAY_TORCH_CACHE")
    if not path.exists():
        _build(path)
    require_trusted(path, "KEYWAY_TORCH_CACHE")
    torch.ops.load_library(str(path))
