#!/usr/bin/env python3
"""Fine-tunes DistilGPT2 in Keyway and in eager PyTorch, in turns, and prints a Markdown table.

Each turn is a process of its own. The model is exported to the folder unless it is there. The exit status is 1 if a
loss is not PyTorch's.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

TOOLS = Path(__file__).resolve().parents[1]
MODEL = "distilbert/distilgpt2"
TOKENS = 128
TOLERANCE = 1e-3
IGNORED = -100


@dataclass
class Turn:
    losses: list[float]
    seconds: float
    peak_mib: float


def run_in_pytorch(tokens: Path, steps: int, fused: bool) -> None:
    """Writes the batches, and does what tools/examples/fine_tune.c does.

    PyTorch is imported only here, as a child's peak memory is never less than its parent's.
    """
    import torch
    import transformers
    from safetensors.torch import save_file

    sys.path.insert(0, str(TOOLS))
    import export_model

    text = " ".join(f"{i} times {i} is {i * i}." for i in range(1000))
    ids = torch.tensor(transformers.AutoTokenizer.from_pretrained(MODEL)(text, verbose=False).input_ids)
    batches = ids[torch.arange(steps * TOKENS) % len(ids)].view(steps, 1, TOKENS)
    save_file({"input_ids": batches}, tokens)

    model = export_model.load_model(MODEL, random_weights=False)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=fused)
    for batch in batches:
        start = time.perf_counter()
        labels = torch.nn.functional.pad(batch, (-1, 1), value=IGNORED).flatten()
        logits = model(input_ids=batch, attention_mask=torch.ones_like(batch))[0].flatten(0, 1)
        loss = torch.nn.functional.cross_entropy(logits, labels)
        del logits
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        print(f"{loss.item():.6f}\t{time.perf_counter() - start:.4f}")


def measure(command: list[str], threads: int) -> Turn:
    environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(command, stdout=output, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            sys.exit("failed: " + " ".join(command))
        output.seek(0)
        rows = [[float(cell) for cell in line.split()] for line in output]
    return Turn([loss for loss, _ in rows], sum(seconds for _, seconds in rows), usage.ru_maxrss / 1024)


def export(build: Path, folder: Path) -> Path:
    if not (folder / "model.pt2").exists():
        options = [f"--tokens={TOKENS}", f"--keyway={build / 'tools' / 'keyway'}"]
        subprocess.run([sys.executable, TOOLS / "export_model.py", MODEL, folder, *options], check=True, stdout=2)
    return folder / "model.pt2"


def compare(args: argparse.Namespace, tokens: Path) -> bool:
    """Each side's time is that of its fastest turn, as other load only ever adds time."""
    model = export(args.build, args.folder / f"distilgpt2_1x{TOKENS}")
    pytorch = [sys.executable, *sys.argv, f"--as-pytorch={tokens}"]
    commands = {"PyTorch": pytorch, "Keyway": [str(args.build / "tools/examples/fine_tune"), str(model), str(tokens)]}
    rounds = [{side: measure(command, args.threads) for side, command in commands.items()} for _ in range(args.turns)]

    print("| | Seconds | Peak memory (MiB) | First loss | Last loss | Largest difference in loss |")
    print("|---|---:|---:|---:|---:|---:|")
    wanted = rounds[0]["PyTorch"].losses
    matches = True
    for side in commands:
        best = min((turns[side] for turns in rounds), key=lambda turn: turn.seconds)
        errors = [abs(got - want) for got, want in zip(best.losses, wanted, strict=True)]
        matches &= all(error <= TOLERANCE for error in errors)
        losses = f"{best.losses[0]:.4f} | {best.losses[-1]:.4f} | {max(errors):.1e}"
        print(f"| {side} | {best.seconds:.2f} | {best.peak_mib:.0f} | {losses} |")
    return matches


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("build", type=Path, help="Keyway's build folder")
    parser.add_argument("folder", type=Path, help="where the exported models are kept")
    parser.add_argument("--steps", type=int, default=20, help="steps in a turn (default: 20)")
    parser.add_argument("--turns", type=int, default=3, help="turns for each side (default: 3)")
    parser.add_argument("--threads", type=int, default=2, help="threads (default: 2)")
    parser.add_argument("--fused", action="store_true", help="give PyTorch its fused AdamW")
    parser.add_argument("--as-pytorch", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if min(args.steps, args.turns, args.threads) < 1:
        parser.error("--steps, --turns and --threads must be at least 1")
    if args.as_pytorch:
        run_in_pytorch(args.as_pytorch, args.steps, args.fused)
        return 0
    with tempfile.TemporaryDirectory() as scratch:
        return 0 if compare(args, Path(scratch, "tokens.safetensors")) else 1


if __name__ == "__main__":
    sys.exit(main())
