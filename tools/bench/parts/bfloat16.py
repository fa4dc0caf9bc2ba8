"""Models under `--autocast bf16`, beside OpenVINO's bfloat16. It needs a processor with BF16 instructions."""

import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import runtimes
import safetensors.torch
import zoo
from harness import REST_SECONDS, Bench, best_in_turns, check, fastest_milliseconds, isolated
from report import Table
from safetensors.numpy import load_file

from parts.quantization import MODELS, RUNS, relative_error


def compare(bench: Bench, name: str) -> list[float]:
    """The times of Keyway and of OpenVINO, and then their errors."""
    folder, threads = zoo.exported(bench, name), bench.threads[-1]
    inputs, want = load_file(folder / "inputs.safetensors"), load_file(folder / "expected.safetensors")["output_0"]
    peer = runtimes.in_openvino(folder, threads, inputs, "bf16")
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "output.safetensors")
        files = folder / "model.pt2", folder / "inputs.safetensors", output
        sides = {
            "Keyway": partial(zoo.keyway_milliseconds, bench, *files, threads, RUNS, "--autocast=bf16"),
            "peer": partial(fastest_milliseconds, partial(peer, inputs), RUNS),
        }
        times = best_in_turns(bench, sides, REST_SECONDS)
        got = safetensors.torch.load_file(output)["output_0"].float().numpy()
    errors = [relative_error(run, [inputs], [want]) for run in (lambda _: got, peer)]
    check(errors[0] < 0.2, f"{name} has a relative error of {errors[0]}")
    return [*times.values(), *errors]


def measure(bench: Bench) -> Table:
    check("bf16" in Path("/proc/cpuinfo").read_text(), "this processor has no BF16 instructions")
    table = Table(["Model", "Keyway (ms)", "OpenVINO (ms)", "Times faster", "Keyway's error", "OpenVINO's error"])
    leads = []
    for name in filter(bench.wants, MODELS):
        ours, theirs, *errors = isolated(compare, bench, name)
        leads.append(theirs / ours)
        table.add(name, ours, theirs, leads[-1], *errors)
        print(*table.rows[-1], sep=", ", file=sys.stderr)
    table.add("Geometric mean", "", "", geometric_mean(leads), "", "")
    return table
