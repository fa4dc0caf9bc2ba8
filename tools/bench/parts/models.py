"""Whole models in Keyway, in eager PyTorch and, on the CPU, in ONNX Runtime."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import torch
import zoo
from harness import (
    REST_SECONDS,
    Bench,
    best_in_turns,
    check,
    check_close,
    fastest_milliseconds,
    figures,
    number_in,
    run_process,
)
from plot import bar_chart
from report import Table, figure, verdict
from safetensors.numpy import load_file

KEYWAY, PYTORCH, ONNX = "Keyway", "PyTorch", "ONNX Runtime"
TURN_MILLISECONDS = 500

Arrays = dict[str, Any]


@dataclass
class Row:
    name: str
    threads: int
    milliseconds: dict[str, float]
    error: float

    def lead(self, side: str, over: str) -> float:
        return self.milliseconds[over] / self.milliseconds[side]


def in_pytorch(module: torch.nn.Module, inputs: Arrays, device: str) -> Callable[[], Any]:
    """Like Keyway's, the time includes moving the inputs to the device and the result back."""
    device = device if device.startswith("cuda") else "cpu"
    module.to(device)
    tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
    return lambda: module(**{name: tensor.to(device) for name, tensor in tensors.items()}).cpu().numpy()


def in_onnx_runtime(folder: Path, inputs: Arrays, threads: int) -> Callable[[], Any]:
    import onnxruntime  # Only a run on the CPU needs it.

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(zoo.as_onnx(folder), options, ["CPUExecutionProvider"])
    return lambda: session.run(None, inputs)[0]


def compare(bench: Bench, name: str, folder: Path, module: torch.nn.Module, threads: int) -> Row:
    torch.set_num_threads(threads)
    inputs = load_file(folder / "inputs.safetensors")
    peers = {PYTORCH: in_pytorch(module, inputs, bench.device)}
    with torch.inference_mode(), tempfile.TemporaryDirectory() as scratch:
        want = peers[PYTORCH]()
        runs = max(2, round(TURN_MILLISECONDS / fastest_milliseconds(peers[PYTORCH], 1)))
        if bench.device == "cpu":
            peers[ONNX] = in_onnx_runtime(folder, inputs, threads)
            check_close(f"{name} in {ONNX}", peers[ONNX](), want)
        output = Path(scratch, "output.safetensors")
        files = folder / "model.pt2", folder / "inputs.safetensors", output
        sides = {side: partial(fastest_milliseconds, run, runs) for side, run in peers.items()}
        sides[KEYWAY] = partial(zoo.keyway_milliseconds, bench, *files, threads, runs)
        times = best_in_turns(bench, sides, REST_SECONDS)
        return Row(name, threads, times, check_close(name, load_file(output)["output_0"], want))


def gigaflop(bench: Bench, name: str) -> float:
    folder = zoo.folder_of(bench, name)
    counted = run_process([bench.tool("examples/count_flops"), folder / "model.pt2", folder / "inputs.safetensors"])
    return number_in(counted.output, "#") / 1e9


def device_table(bench: Bench, rows: list[Row]) -> Table:
    table = Table(["Model", f"Keyway on {bench.device} (ms)", "PyTorch (ms)", "Times faster", "Error", "Target"])
    for row in rows:
        lead = row.lead(KEYWAY, PYTORCH)
        has_target = bench.device.startswith("cuda") and "--batch=8" not in zoo.MODELS[row.name][1]
        times = row.milliseconds[KEYWAY], row.milliseconds[PYTORCH]
        table.add(row.name, *times, lead, f"{row.error:.0e}", verdict(lead >= 2, "2") if has_target else "")
    return table


def cpu_table(bench: Bench, rows: list[Row]) -> Table:
    peaks = {n: figures([bench.tool("bench/peak")], n)["gflops"] for n in bench.threads}
    work = {name: gigaflop(bench, name) for name in {row.name for row in rows}}
    header = ["Model", "Threads", "Keyway (ms)", "PyTorch (ms)", "Times faster", "Target"]
    table = Table([*header, "ONNX Runtime (ms)", "Times its time", "GFLOP", "Share of peak"])
    for row in rows:
        times, lead = row.milliseconds, row.lead(KEYWAY, PYTORCH)
        share = 1e3 * work[row.name] / times[KEYWAY] / peaks[row.threads]
        beside_pytorch = times[KEYWAY], times[PYTORCH], lead, verdict(lead >= 1, "1")
        beside_onnx = times[ONNX], row.lead(ONNX, KEYWAY)
        table.add(row.name, row.threads, *beside_pytorch, *beside_onnx, work[row.name], f"{share:.0%}")
    lead = geometric_mean(row.lead(KEYWAY, PYTORCH) for row in rows)
    lag = geometric_mean(row.lead(ONNX, KEYWAY) for row in rows)
    means = lead, verdict(lead >= 1.3, "1.3"), verdict(lag <= 1.1, "within 1.1"), lag
    table.add("Geometric mean", "", "", "", *means, "", "")
    peak = ", ".join(f"{figure(gflops)} on {n}" for n, gflops in peaks.items())
    table.note = f"Peak GFLOP/s by threads: {peak}. Largest relative error: {max(row.error for row in rows):.0e}."
    leads = {f"{row.name}, {row.threads}": {side: row.lead(side, PYTORCH) for side in (KEYWAY, ONNX)} for row in rows}
    table.plot = bar_chart("Times the speed of eager PyTorch, by model and threads", leads)
    return table


def measure(bench: Bench) -> Table:
    torch.backends.cudnn.allow_tf32 = False  # The tolerance is that of float32.
    on_cpu = bench.device == "cpu"
    rows = []
    for name in filter(bench.wants, zoo.MODELS):
        folder, module = zoo.exported(bench, name), zoo.eager(bench, name)
        rows += [compare(bench, name, folder, module, n) for n in (bench.threads if on_cpu else bench.threads[-1:])]
    check(bool(rows), f"--only matches none of {', '.join(zoo.MODELS)}")
    return cpu_table(bench, rows) if on_cpu else device_table(bench, rows)
