"""Steps of fine-tuning distilgpt2, by tools/examples/fine_tune.c and by eager PyTorch."""

import resource
import statistics
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
import transformers
import zoo
from harness import Bench, check, in_turns, isolated, run_process
from report import Table
from safetensors.torch import load_file, save_file

MODEL = "distilgpt2_1x128"
STEPS, TOKENS = 6, 128
TOLERANCE = 1e-3
IGNORED = -100


@dataclass
class Turn:
    losses: list[float]
    seconds: list[float]
    peak_mib: float

    def step_milliseconds(self) -> float:
        return 1e3 * statistics.median(self.seconds)


def write_batches(path: Path) -> None:
    text = " ".join(f"{i} times {i} is {i * i}." for i in range(STEPS * TOKENS))
    ids = transformers.AutoTokenizer.from_pretrained(zoo.DISTILGPT2.hub_name)(text, verbose=False).input_ids
    save_file({"input_ids": torch.tensor(ids[: STEPS * TOKENS]).view(STEPS, 1, TOKENS)}, path)


def in_pytorch(bench: Bench, batches: Path, threads: int) -> Turn:
    """The fused AdamW is PyTorch's fastest."""
    torch.set_num_threads(threads)
    model = zoo.eager(bench, MODEL)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
    losses, seconds = [], []
    for batch in load_file(batches)["input_ids"]:
        start = time.perf_counter()
        labels = torch.nn.functional.pad(batch, (-1, 1), value=IGNORED).flatten()
        logits = model(input_ids=batch, attention_mask=torch.ones_like(batch)).flatten(0, 1)
        loss = torch.nn.functional.cross_entropy(logits, labels)
        del logits
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)
    return Turn(losses, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


def in_keyway(bench: Bench, model: Path, batches: Path, threads: int) -> Turn:
    process = isolated(run_process, [bench.tool("examples/fine_tune"), model, batches], threads)
    losses, seconds = zip(*process.rows(), strict=True)
    return Turn(list(losses), list(seconds), process.peak_mib)


def measure(bench: Bench) -> Table:
    model, threads = zoo.exported(bench, MODEL) / "model.pt2", bench.threads[-1]
    with tempfile.TemporaryDirectory() as scratch:
        batches = Path(scratch, "tokens.safetensors")
        write_batches(batches)
        sides = {"Keyway": partial(in_keyway, bench, model, batches, threads)}
        sides["PyTorch"] = partial(isolated, in_pytorch, bench, batches, threads)
        ours, theirs = (min(turns, key=Turn.step_milliseconds) for turns in in_turns(bench, sides).values())
    errors = [abs(got - want) for got, want in zip(ours.losses, theirs.losses, strict=True)]
    check(all(error <= TOLERANCE for error in errors), f"the losses are {ours.losses}, and not {theirs.losses}")

    table = Table(["Cost", "Keyway", "PyTorch", "Times less"])
    lead = theirs.step_milliseconds() / ours.step_milliseconds()
    table.add("A step (ms)", ours.step_milliseconds(), theirs.step_milliseconds(), lead)
    table.add("Peak memory (MiB)", ours.peak_mib, theirs.peak_mib, theirs.peak_mib / ours.peak_mib)
    table.note = f"Threads: {threads}. Largest difference in a loss: {max(errors):.0e}."
    table.plot_column("Times less than in PyTorch", "Times less")
    return table
