#!/usr/bin/env python3
"""Times real models in Keyway and in eager PyTorch, in turns, and prints a Markdown table.

Models that are not yet in the folder are exported to it. The exit status is 1 if a result is not PyTorch's.
"""

import argparse
import contextlib
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
import export_model  # noqa: E402

TOLERANCE = 1e-4

# A folder's name, and the arguments that export it.
MODELS = {
    "minilm_1x128": ["sentence-transformers/all-MiniLM-L6-v2", "--tokens=128"],
    "distilgpt2_1x16": ["distilbert/distilgpt2", "--tokens=16"],
    "distilgpt2_1x128": ["distilbert/distilgpt2", "--tokens=128"],
    "resnet50": ["microsoft/resnet-50"],
}


@dataclass
class Turn:
    milliseconds: float
    output: torch.Tensor


def pytorch_device(device: str) -> str:
    """PyTorch has no OpenCL backend, so the CPU is the peer there."""
    return device if device.startswith("cuda") else "cpu"


def pytorch_turn(module: torch.nn.Module, folder: Path, device: str, threads: int, runs: int) -> Turn:
    torch.set_num_threads(threads)
    inputs = load_file(folder / "inputs.safetensors", device=device)
    seconds = []
    with torch.inference_mode():
        for _ in range(runs):
            start = time.perf_counter()
            output = module(**inputs).cpu()
            seconds.append(time.perf_counter() - start)
    return Turn(1000 * statistics.median(seconds), output)


def keyway_turn(keyway: str, folder: Path, device: str, threads: int, runs: int) -> Turn:
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "outputs.safetensors")
        command = [keyway, "run", str(folder / "model.pt2"), f"--input={folder / 'inputs.safetensors'}"]
        command += [f"--output={output}", f"--device={device}", f"--threads={threads}", f"--repeat={runs}"]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
        median = re.search(r"median ([0-9.]+) ms", done.stdout)
        if done.returncode != 0 or not median:
            sys.exit("failed: " + " ".join(command))
        return Turn(float(median[1]), load_file(output)["output_0"].clone())


def relative_error(got: torch.Tensor, want: torch.Tensor) -> float:
    if got.shape != want.shape:
        return float("inf")
    return float((got.double() - want.double()).norm() / want.double().norm())


def compare(args: argparse.Namespace, name: str, module: torch.nn.Module, threads: int) -> bool:
    """Prints a row. Each side's time is the median of its fastest turn, as other load only ever adds time."""
    ours, theirs = [], []
    for _ in range(args.turns):
        theirs.append(pytorch_turn(module, args.folder / name, pytorch_device(args.device), threads, args.runs))
        ours.append(keyway_turn(args.keyway, args.folder / name, args.device, threads, args.runs))
    keyway_ms = min(turn.milliseconds for turn in ours)
    pytorch_ms = min(turn.milliseconds for turn in theirs)
    errors = [relative_error(turn.output, theirs[0].output) for turn in ours]
    matches = all(error <= TOLERANCE for error in errors)
    cells = [name, str(threads), f"{keyway_ms:.1f}", f"{pytorch_ms:.1f}", f"{keyway_ms / pytorch_ms:.2f}"]
    print("|", " | ".join(cells), f"| {max(errors):.1e}{'' if matches else ' WRONG'} |", flush=True)
    return matches


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("keyway", help="the keyway command")
    parser.add_argument("folder", type=Path, help="where the exported models are kept")
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS), metavar="NAME", help="%(choices)s")
    parser.add_argument("--device", default="cpu", help="of Keyway, and of PyTorch if it is cuda (default: cpu)")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2], help="thread counts (default: 1 2)")
    parser.add_argument("--turns", type=int, default=3, help="turns for each side (default: 3)")
    parser.add_argument("--runs", type=int, default=9, help="runs in a turn (default: 9)")
    args = parser.parse_args()
    if args.turns < 1 or args.runs < 2:
        parser.error("a median needs at least 1 turn of 2 runs")
    return args


def main() -> int:
    args = parse_arguments()
    torch.backends.cudnn.allow_tf32 = False  # The tolerance is that of float32.
    print("| Model | Threads | Keyway (ms) | PyTorch (ms) | Ratio | Relative error |")
    print("|---|---:|---:|---:|---:|---:|")
    matches = []
    for name in args.only:
        source, *options = MODELS[name]
        if not (args.folder / name / "expected.safetensors").exists():
            with contextlib.redirect_stdout(sys.stderr):
                export_model.main([source, str(args.folder / name), f"--keyway={args.keyway}", *options])
        module = export_model.FirstOutput(export_model.load_model(source, random_weights=False))
        module.to(pytorch_device(args.device))
        matches += [compare(args, name, module, threads) for threads in args.threads]
    return 0 if all(matches) else 1


if __name__ == "__main__":
    sys.exit(main())
