"""Exports small architectures, plain and decomposed, and holds `keyway run` to eager PyTorch on each.

It needs transformers, timm and diffusers, and no network. Exports stay in the folder, where a second run finds them."""

import argparse
import contextlib
import fnmatch
import io
import logging
import multiprocessing
import os
import signal
import subprocess
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

os.environ |= {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}

import architectures
import torch
from safetensors.torch import load_file, save_file
from torch.utils._pytree import tree_leaves

SECONDS_TO_EXPORT = 90
TOLERANCE = 1e-3  # Of an output's largest magnitude.


class Tensors(torch.nn.Module):
    def __init__(self, model, names, flags):
        super().__init__()
        self.model, self.names, self.flags = model, names, flags

    def forward(self, *inputs):
        outputs = self.model(**dict(zip(self.names, inputs, strict=True)), **self.flags)
        return [t for t in tree_leaves(outputs) if isinstance(t, torch.Tensor)]


def save(tensors, path):
    save_file({name: t.clone(memory_format=torch.contiguous_format) for name, t in tensors}, path)


def give_up(*_):
    raise TimeoutError("it takes too long")


def export(name, folder):
    model, inputs, flags = architectures.build(name)
    module, args = Tensors(model, list(inputs), flags), tuple(inputs.values())
    with torch.no_grad():
        expected = module(*args)
        if not expected or not all(map(torch.equal, expected, module(*args))):
            raise ValueError("its results are random or NaN")
        if any(0 < t.abs().max() < 1e-30 for t in expected if t.is_floating_point() and t.numel()):
            raise ValueError("its results vanish, so that no digits are left to compare")
        program = torch.export.export(module, args)
    save(zip(program.graph_signature.user_inputs, args, strict=True), folder / "in.safetensors")
    save(((f"output_{i}", t) for i, t in enumerate(expected)), folder / "expected.safetensors")
    for form, make in {"plain": lambda: program, "decomposed": program.run_decompositions}.items():
        torch.export.save(make(), folder / "unfinished")
        (folder / "unfinished").rename(folder / f"{form}.pt2")


def fault_of(keyway, model):
    options = ["--input", "in.safetensors", "--output", "out.safetensors", "--repeat", "3", "--threads", "1"]
    done = subprocess.run([keyway, "run", model.name, *options], cwd=model.parent, capture_output=True, text=True)
    if done.returncode:
        return f"status {done.returncode}: {done.stderr}"
    got = load_file(model.parent / "out.safetensors")
    for name, want in load_file(model.parent / "expected.safetensors").items():
        scale = want.nan_to_num(0, 0, 0).abs().max().item() if want.is_floating_point() and want.numel() else 0
        try:
            torch.testing.assert_close(got.get(name), want, rtol=0, atol=TOLERANCE * scale)
        except (AssertionError, TypeError) as error:
            return f"{name}: {error}"
    return None


def check(options, name):
    """None for an architecture that does not build small, run or export in PyTorch. Otherwise its faults."""
    folder = options.folder / name
    if not (folder / "status").exists():
        folder.mkdir(parents=True, exist_ok=True)
        signal.signal(signal.SIGALRM, give_up)
        signal.alarm(SECONDS_TO_EXPORT)
        try:
            with contextlib.redirect_stderr(io.StringIO()):  # PyTorch prints the graph of a failed export.
                export(name, folder)
            (folder / "status").write_text("exported")
        except Exception as error:
            (folder / "status").write_text(repr(error))
        signal.alarm(0)
    models = sorted(folder.glob("*.pt2"))
    faults = [f"{model.stem}: {fault}" for model in models if (fault := fault_of(options.keyway, model))]
    return name, faults if models else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keyway", type=lambda text: Path(text).resolve())
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="*", help="a pattern, such as 'timm.*'")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    passed, n_failed = Counter(), 0
    with multiprocessing.get_context("fork").Pool(maxtasksperchild=20) as pool:
        names = fnmatch.filter(architectures.all_names(), options.only)
        for name, faults in pool.imap_unordered(partial(check, options), names):
            passed[name.partition(".")[0]] += faults == []
            n_failed += bool(faults)
            for fault in faults or []:
                print(f"FAIL {name}, {' '.join(fault.split())[:300]}", flush=True)
    print(", ".join(f"{n} of {library}" for library, n in passed.items()))
    print(f"{passed.total()} passed, {n_failed} failed")
    raise SystemExit(n_failed > 0)


if __name__ == "__main__":
    main()
