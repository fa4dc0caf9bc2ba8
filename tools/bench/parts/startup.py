"""From the start of a process to its end, with one run of a model in between."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import zoo
from harness import ROOT, Bench, Process, check, check_close, in_turns, isolated, run_process
from report import Table
from safetensors.numpy import load_file

DIGITS = ROOT / "tools" / "examples" / "digits"
PEER = ROOT / "tools" / "bench" / "peers" / "first_result.py"


def fastest(processes: list[Process]) -> Process:
    return min(processes, key=lambda process: process.seconds)


def first_result(bench: Bench, table: Table, scratch: Path) -> None:
    folder = zoo.exported(bench, "minilm_1x128")
    model, inputs = folder / "model.pt2", folder / "inputs.safetensors"
    got, want = scratch / "keyway.safetensors", scratch / "python.safetensors"
    commands = {
        "Keyway": [bench.tool("keyway"), "run", model, "--input", inputs, "--output", got],
        "Python": [sys.executable, PEER, model, inputs, want],
    }
    sides = {side: partial(isolated, run_process, command, bench.threads[-1]) for side, command in commands.items()}
    ours, theirs = map(fastest, in_turns(bench, sides).values())
    check_close("MiniLM's first result", load_file(got)["output_0"], load_file(want)["output_0"])
    sooner, smaller = theirs.seconds / ours.seconds, theirs.peak_mib / ours.peak_mib
    table.add("MiniLM, 1 x 128 (ms)", 1e3 * ours.seconds, 1e3 * theirs.seconds, sooner)
    table.add("Its peak memory (MiB)", ours.peak_mib, theirs.peak_mib, smaller)


def perceptron(bench: Bench, table: Table, scratch: Path) -> None:
    """The samples are the ten digits in order."""
    output = scratch / "digits.safetensors"
    files: list[str | Path] = [DIGITS / "model.pt2", "--input", DIGITS / "samples.safetensors", "--output", output]
    runs = [run_process([bench.tool("keyway"), "run", *files], bench.threads[-1]) for _ in range(5 * bench.turns)]
    digits = load_file(output)["output_1"].tolist()
    check(digits == list(range(10)), f"the digits were read as {digits}")
    milliseconds = 1e3 * fastest(runs).seconds
    table.add("A 64-32-10 perceptron (ms)", milliseconds, "", "")


def measure(bench: Bench) -> Table:
    table = Table(["A whole process", "Keyway", "Python", "Times less"])
    with tempfile.TemporaryDirectory() as scratch:
        first_result(bench, table, Path(scratch))
        perceptron(bench, table, Path(scratch))
    table.note = f"Threads: {bench.threads[-1]}."
    table.plot_column("Times less than from Python", "Times less")
    return table
