"""What every part shares: the settings of a run, turns, other processes and checks."""

import multiprocessing
import os
import re
import shlex
import subprocess
import tempfile
import time
import timeit
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parents[2]
REST_SECONDS = 0.25  # PyTorch's threads spin for 0.2 s after their last work.

T = TypeVar("T")


class Failure(Exception):
    """A wrong result or a failed program. The part then has no table."""


@dataclass(frozen=True)
class Bench:
    """The options of run.py."""

    build: Path
    models: Path
    device: str
    threads: list[int]
    turns: int
    only: list[str]
    random_weights: bool
    libtorch_calls: Path | None
    llama_cpp: Path | None

    def tool(self, path: str) -> Path:
        """A program that was built from tools/, such as "keyway" or "examples/fine_tune"."""
        return self.build / "tools" / path

    def wants(self, row: str) -> bool:
        return not self.only or any(text in row for text in self.only)


def in_turns(bench: Bench, sides: Mapping[str, Callable[[], T]], rest: float = 0) -> dict[str, list[T]]:
    """What each side returned in each turn. A rest lets the spinning threads of the side before fall asleep."""
    results: dict[str, list[T]] = {name: [] for name in sides}
    for _ in range(bench.turns):
        for name, side in sides.items():
            time.sleep(rest)
            results[name].append(side())
    return results


def best_in_turns(bench: Bench, sides: Mapping[str, Callable[[], float]], rest: float = 0) -> dict[str, float]:
    """Each side's lowest time, as other load only ever adds time."""
    return {name: min(times) for name, times in in_turns(bench, sides, rest).items()}


def fastest_milliseconds(work: Callable[[], object], runs: int) -> float:
    return 1e3 * min(timeit.repeat(work, number=1, repeat=runs))


def isolated(function: Callable[..., T], *args: Any) -> T:
    """Calls a module's function in a new Python process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


@dataclass(frozen=True)
class Process:
    output: str
    seconds: float
    peak_mib: float

    def rows(self) -> list[list[float]]:
        """The output, if it is lines of numbers."""
        return [[float(cell) for cell in line.split()] for line in self.output.splitlines()]


def run_process(command: list[str | Path], threads: int | None = None) -> Process:
    """A child's peak memory is never less than its parent's, so call this through `isolated` where that matters."""
    environment = os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        child = subprocess.Popen(command, stdout=output, env=environment)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        check(child.returncode == 0, f"this failed: {shlex.join(map(str, command))}")
        output.seek(0)
        return Process(output.read(), seconds, usage.ru_maxrss / 1024)


def figures(command: list[str | Path], threads: int | None = None) -> dict[str, float]:
    """Runs a program that prints lines of `name<TAB>number`."""
    lines = run_process(command, threads).output.splitlines()
    return {name: float(number) for name, number in (line.split("\t") for line in lines)}


def lowest(turns: list[dict[str, float]]) -> dict[str, float]:
    """Each figure's lowest value in any turn."""
    return {name: min(turn[name] for turn in turns) for name in turns[0]}


def number_in(text: str, pattern: str) -> float:
    """The number that stands where `pattern` has a #."""
    found = re.search(pattern.replace("#", r"([0-9.]+(?:e[-+]?[0-9]+)?)"), text)
    if not found:
        raise Failure(f"expected {pattern!r} in {text!r}")
    return float(found[1])


def check(holds: bool, otherwise: str) -> None:
    if not holds:
        raise Failure(otherwise)


def check_close(what: str, got: Any, want: Any, tolerance: float = 1e-4) -> float:
    """Returns the relative error of one NumPy array against another."""
    check(got.shape == want.shape, f"{what} has the shape {got.shape}, not {want.shape}")
    want = want.astype("float64")
    error = float((((got - want) ** 2).sum() / (want**2).sum()) ** 0.5)
    check(error <= tolerance, f"{what} has a relative error of {error:.1e}")
    return error
