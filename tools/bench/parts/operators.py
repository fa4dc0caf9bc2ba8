"""Every OpInfo entry that takes tensors, forward and backward, at three sizes, beside PyTorch on the CPU.

Keyway makes the ATen calls that PyTorch's function makes, and differentiates them with its own autograd. PyTorch's
time is the lower of its function's and of those calls'. Each entry runs in a process of its own."""

import csv
import ctypes
import importlib
import math
import multiprocessing
import os
import re
import signal
import statistics
import sys
import timeit
import warnings
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any

from harness import Bench, Failure, check, number_in
from report import Table

SIZES = {"sample": 0, "10⁵": 10**5, "10⁶": 10**6}
SECONDS_A_ROUND = 0.001
SECONDS_AN_ENTRY = 60
TOLERANCE = 2e-3
NOTICEABLE_MICROSECONDS = 100
SLOW = 0.8
SPARE_MIB = 32

# Their enlarged inputs have no one right answer: they tie, lie beside poles, are ill-conditioned or not symmetric, or
# overlap. tests/tools/bridge/compare_opinfo.py holds them on OpInfo's own samples.
ILL_POSED = re.compile(
    r"cholesky_|as_strided_scatter|mode|m?sort|index_copy|.*gamma|pinverse|linalg\.(eig|pinv|matrix_sqrth|householder)"
)

Work = Callable[[], Any]


@dataclass(frozen=True)
class Row:
    entry: str
    direction: str
    size: str
    keyway_us: float
    pytorch_us: float
    keyway_mib: float
    pytorch_mib: float
    call: str

    @property
    def speed(self) -> float:
        return self.pytorch_us / self.keyway_us


def microseconds(bench: Bench, sides: list[Work]) -> list[float]:
    """Each side's fastest round. Slow calls get one turn."""
    timers = [timeit.Timer(side) for side in sides]
    best = [timer.timeit(1) for timer in timers]
    calls = [
        math.ceil(SECONDS_A_ROUND / min(once, timer.timeit(1))) if once < 0.05 else 1
        for once, timer in zip(best, timers, strict=True)
    ]
    for _ in range(bench.turns if max(best) < 0.05 else int(max(best) < 0.5)):
        best = [min(old, timer.timeit(n) / n) for old, timer, n in zip(best, timers, calls, strict=True)]
    return [seconds * 1e6 for seconds in best]


def with_peak_mib(work: Work) -> tuple[Any, float]:
    """The result of a first call, and how far it raised the memory in use."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = number_in(Path("/proc/self/status").read_text(), r"RssAnon:\s*#")
    result = work()
    status = Path("/proc/self/status").read_text()
    return result, max(0, number_in(status, r"VmHWM:\s*#") - number_in(status, r"RssFile:\s*#") - before) / 1024


def check_results(torch: Any, got: list[Any], want: list[Any], repeats: bool) -> None:
    for ours, theirs in zip(got, want, strict=True):
        if theirs is None or theirs.layout != torch.strided:
            continue
        ours = torch.from_dlpack(ours.detach().resolve_conj().resolve_neg())
        check(ours.shape == theirs.shape and ours.dtype == theirs.dtype, f"it gives {ours.dtype} {list(ours.shape)}")
        if repeats and (theirs.is_floating_point() or theirs.is_complex()):
            ours, theirs = (t.detach().to(torch.complex128).nan_to_num(0, 0, 0) for t in (ours, theirs))
            error = float((ours - theirs).norm() / theirs.norm().clamp_min(1e-3))
            check(not error > TOLERANCE, f"it has a relative error of {error:.1e}")


def gradients(library: Any, run: Any, inputs: list[Any], n_leaves: int, weights: list[Any]) -> Work:
    leaves = [
        t.detach().requires_grad_() if i < n_leaves and t.is_floating_point() else t for i, t in enumerate(inputs)
    ]
    outputs = [t for t, weight in zip(run(*leaves), weights, strict=True) if weight is not None]
    wanted, given = [t for t in leaves if t.requires_grad], [weight for weight in weights if weight is not None]
    return partial(library.autograd.grad, outputs, wanted, given, retain_graph=True, allow_unused=True)


def passes(entry: Any, recording: Any, arguments: Any) -> Iterator[tuple[str, Work, list[Work]]]:
    """Each direction, with Keyway's work and the ways that PyTorch can do it."""
    torch, keyway = sys.modules["torch"], sys.modules["keyway"]
    ours, theirs = recording.on(keyway), recording.on(torch)
    inputs = [t.clone() if t.is_inference() else t for t in recording.inputs]
    shared = [keyway.from_dlpack(t) for t in inputs]
    yield (
        "forward",
        partial(ours, *shared),
        [partial(theirs, *inputs), partial(entry.op, *arguments[0], **arguments[1])],
    )
    for n_leaves in (recording.n_arguments, 1) if entry.supports_autograd else ():
        try:  # Some arguments, such as running statistics, take no gradient.
            leaves = [t.detach().requires_grad_(i < n_leaves and t.is_floating_point()) for i, t in enumerate(inputs)]
            weights = [torch.rand(t.shape, dtype=t.dtype) if t.requires_grad else None for t in theirs(*leaves)]
            work = gradients(torch, theirs, inputs, n_leaves, weights)
            work()
        except Exception:
            continue
        shared_weights = [weight if weight is None else keyway.from_dlpack(weight) for weight in weights]
        yield "backward", gradients(keyway, ours, shared, n_leaves, shared_weights), [work]
        return


def rows_of(bench: Bench, entry: Any) -> Iterator[Row | str]:
    """A row for each direction and size, and a text for each fault."""
    torch, samples = sys.modules["torch"], sys.modules["samples"]
    torch.manual_seed(0)
    typical = samples.typical_samples(entry, torch.float32)
    for size, numel in SIZES.items() if typical else ():
        if not (arguments := samples.enlarged(entry, typical, numel) if numel else typical[0]):
            continue
        recording = samples.Recording(entry.op, arguments)
        call = "; ".join(f"{op.__name__}{args}{kwargs or ''}" for op, args, kwargs, _ in recording.calls[:3])
        call += " " + " ".join(str(list(t.shape)) for t in recording.inputs[:4])
        repeats = not ILL_POSED.match(entry.full_name) and not any(
            torch.Tag.nondeterministic_seeded in op.tags or "empty" in op.name() for op, *_ in recording.calls
        )
        for direction, ours, theirs in passes(entry, recording, arguments) if recording.calls else ():
            (got, our_peak), (want, their_peak) = with_peak_mib(ours), with_peak_mib(theirs[0])
            try:
                check_results(torch, got, want, repeats)
            except Failure as error:
                yield f"{entry.full_name}, {direction}, {size}: {error}"
            del got, want
            our_time, *their_times = microseconds(bench, [ours, *theirs])
            yield Row(entry.full_name, direction, size, our_time, min(their_times), our_peak, their_peak, call)


def send_rows(bench: Bench, entry: Any, pipe: Any) -> None:
    signal.alarm(SECONDS_AN_ENTRY)
    try:
        for row in rows_of(bench, entry):
            pipe.send(row)
    except Exception as error:
        pipe.send(f"{entry.full_name}: {' '.join(str(error).split())[:200]}")


def run_entry(bench: Bench, entry: Any) -> Iterator[Row | str]:
    receiver, sender = multiprocessing.Pipe(False)
    child = multiprocessing.get_context("fork").Process(target=send_rows, args=(bench, entry, sender))
    child.start()
    sender.close()
    try:
        while True:
            yield receiver.recv()
    except EOFError:
        child.join()
    if child.exitcode:
        yield f"{entry.full_name}: the process ended with {child.exitcode}"


def summary(rows: list[Row]) -> Table:
    table = Table(["Direction", "Elements", "Entries", "Geometric mean", f"Under {SLOW}", "Over the memory limit"])
    for direction in ("forward", "backward"):
        for size in SIZES:
            if group := [row for row in rows if (row.direction, row.size) == (direction, size)]:
                slow = [row for row in group if row.speed < SLOW and row.keyway_us > NOTICEABLE_MICROSECONDS]
                hungry = [row for row in group if row.keyway_mib > 2 * row.pytorch_mib + SPARE_MIB]
                mean = statistics.geometric_mean(row.speed for row in group)
                table.add(direction, size, len(group), mean, len(slow), len(hungry))
    table.note = f"The geometric mean of all is {statistics.geometric_mean(row.speed for row in rows):.2f}."
    return table


def measure(bench: Bench) -> Table:
    os.environ["OMP_NUM_THREADS"] = str(bench.threads[-1])
    sys.path.insert(0, str(bench.tool("python")))
    warnings.simplefilter("ignore")
    torch, _, _ = map(importlib.import_module, ("torch", "keyway", "samples"))
    entries = importlib.import_module("torch.testing._internal.common_methods_invocations").op_db
    wanted = [e for e in entries if torch.float32 in e.supported_dtypes("cpu") and bench.wants(f"={e.full_name}=")]
    found = [row for entry in wanted for row in run_entry(bench, entry)]
    rows = [row for row in found if isinstance(row, Row)]
    faults = [row for row in found if isinstance(row, str)]
    print(*faults, sep="\n", file=sys.stderr)
    with (bench.build / "operators.csv").open("w") as file:
        csv.writer(file).writerows([[field.name for field in fields(Row)], *map(astuple, rows)])
    check(all("there is no operator" in fault for fault in faults), "the entries above are wrong")
    return summary(rows)
