"""What compiling costs `keyway run`: the time of a single run, and the peak memory of many."""

from functools import partial
from pathlib import Path

import zoo
from harness import ROOT, Bench, Process, best_in_turns, isolated, number_in, run_process
from report import Table

MODELS = "minilm_1x128", "distilgpt2_1x128", "resnet50", "mobilenet_v2", "efficientnet_b0", "segformer_b0", "ddpm_unet"
DIGITS = ROOT / "tools" / "examples" / "digits"


def run(bench: Bench, model: Path, inputs: Path, *options: str) -> Process:
    command: list[str | Path] = [bench.tool("keyway"), "run", model, "--input", inputs, *options]
    return isolated(run_process, command, bench.threads[-1])


def first_milliseconds(bench: Bench, model: Path, inputs: Path, *options: str) -> float:
    return number_in(run(bench, model, inputs, *options).output, "Ran in # ms")


def measure(bench: Bench) -> Table:
    idle = run(bench, DIGITS / "model.pt2", DIGITS / "samples.safetensors").peak_mib
    table = Table(["Model", "One run (ms)", "Node by node (ms)", "Peak of five (MiB)", "The least (MiB)", "Ratio"])
    for name in filter(bench.wants, MODELS):
        files = zoo.exported(bench, name) / "model.pt2", zoo.exported(bench, name) / "inputs.safetensors"
        compiled = partial(first_milliseconds, bench, *files)
        times = best_in_turns(bench, {"compiled": compiled, "plain": partial(compiled, "--no-optimize")})
        least = idle + number_in(run(bench, *files, "--device=meta").output, "Peak memory: # MiB")
        peak = run(bench, *files, "--repeat=5").peak_mib
        table.add(name, *times.values(), peak, least, peak / least)
    table.note = f"An idle process takes {idle:.0f} MiB."
    return table
