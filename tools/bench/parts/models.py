"""Whole models in Keyway, in eager PyTorch and, on the CPU, in OpenVINO and ONNX Runtime."""

import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import networks
import runtimes
import torch
import zoo
from harness import REST_SECONDS, Bench, best_in_turns, check, check_close, fastest_milliseconds, isolated
from plot import bar_chart
from report import Table
from safetensors.numpy import load_file

KEYWAY, PYTORCH, OPENVINO, ONNX = "Keyway", "PyTorch", "OpenVINO", "ONNX Runtime"
TURN_MILLISECONDS = 500


@dataclass
class Row:
    name: str
    milliseconds: dict[str, float]  # A peer that cannot run the model, or gets it wrong, has none.
    error: float

    def lead(self) -> float:
        return min(time for side, time in self.milliseconds.items() if side != KEYWAY) / self.milliseconds[KEYWAY]


def compare(bench: Bench, name: str) -> Row:
    folder, threads = zoo.exported(bench, name), bench.threads[-1]
    torch.set_num_threads(threads)
    torch.backends.cudnn.allow_tf32 = False  # The tolerance is that of float32.
    inputs = load_file(folder / "inputs.safetensors")
    peers = {PYTORCH: runtimes.in_pytorch(zoo.eager(bench, name), bench.device)}
    want = peers[PYTORCH](inputs)
    makers: dict[str, Any] = {
        OPENVINO: partial(runtimes.in_openvino, folder, threads, inputs),
        ONNX: lambda: runtimes.in_onnx_runtime(zoo.as_onnx(folder), threads),
    }
    for side, make in makers.items() if bench.device == "cpu" else ():
        try:
            run = make()
            check_close(name, run(inputs), want)
            peers[side] = run
        except ImportError:
            raise
        except Exception as error:  # Each has error classes of its own.
            print(f"{side} is left out for {name}: {type(error).__name__}: {str(error)[:80]}", file=sys.stderr)
    sides = {}
    for side, run in peers.items():
        runs = max(2, round(TURN_MILLISECONDS / fastest_milliseconds(partial(run, inputs), 1)))
        sides[side] = partial(fastest_milliseconds, partial(run, inputs), runs)
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "output.safetensors")
        files = folder / "model.pt2", folder / "inputs.safetensors", output
        sides[KEYWAY] = partial(zoo.keyway_milliseconds, bench, *files, threads, runs)
        times = best_in_turns(bench, sides, REST_SECONDS)
        print(name, *(f"{side} {time:.3g}" for side, time in times.items()), sep=", ", file=sys.stderr)
        return Row(name, times, check_close(name, load_file(output)["output_0"], want))


def device_table(bench: Bench, rows: list[Row]) -> Table:
    table = Table(["Model", f"Keyway on {bench.device} (ms)", "PyTorch (ms)", "Times faster", "Error"])
    for row in rows:
        table.add(row.name, row.milliseconds[KEYWAY], row.milliseconds[PYTORCH], row.lead(), f"{row.error:.0e}")
    return table


def cpu_table(bench: Bench, rows: list[Row]) -> Table:
    sides = KEYWAY, OPENVINO, ONNX, PYTORCH
    table = Table(["Model", *(f"{side} (ms)" for side in sides), "Times the fastest peer"])
    for row in rows:
        table.add(row.name, *(row.milliseconds.get(side, "-") for side in sides), row.lead())
    table.add("Geometric mean", *[""] * len(sides), geometric_mean(row.lead() for row in rows))
    table.note = f"Threads: {bench.threads[-1]}. Largest relative error: {max(row.error for row in rows):.0e}."
    table.plot = bar_chart("Times the speed of the fastest peer", {row.name: {KEYWAY: row.lead()} for row in rows})
    return table


def measure_all(bench: Bench, names: Iterable[str]) -> Table:
    rows = [isolated(compare, bench, name) for name in names if bench.wants(name)]
    check(bool(rows), "--only matches none of the models")
    return cpu_table(bench, rows) if bench.device == "cpu" else device_table(bench, rows)


def measure(bench: Bench) -> Table:
    return measure_all(bench, [*zoo.MODELS, *(networks.STUDIED if bench.device == "cpu" else ())])
