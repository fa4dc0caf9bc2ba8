#!/usr/bin/env python3
"""Times CSR products on a million rows with ten million entries, in turns with PyTorch, on 1 and 2 threads."""

import argparse
import os
import subprocess
import tempfile
import timeit
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import save_file

ROWS = 1_000_000
PER_ROW = 10
WIDTH = 16
TURNS = 2


def make_tensors() -> dict[str, torch.Tensor]:
    """Each row has one random column in each tenth of the matrix."""
    torch.manual_seed(0)
    band = ROWS // PER_ROW
    columns = torch.randint(band, (ROWS, PER_ROW)) + torch.arange(PER_ROW) * band
    return {
        "starts": torch.arange(ROWS + 1) * PER_ROW,
        "columns": columns.flatten(),
        "values": torch.randn(ROWS * PER_ROW),
        "mv": torch.randn(ROWS),
        "mm": torch.randn(ROWS, WIDTH),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="build/tools/bench/sparse")
    program = parser.parse_args().program
    tensors = make_tensors()
    parts = tensors["starts"], tensors["columns"], tensors["values"]
    matrix = torch.sparse_csr_tensor(*parts, (ROWS, ROWS), check_invariants=True)
    products = {name: partial(torch.matmul, matrix, tensors[name]) for name in ("mv", "mm")}
    print("| Product | Threads | PyTorch, ms | Keyway, ms |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tensors.safetensors")
        save_file(tensors | {f"{name}_result": product() for name, product in products.items()}, path)
        for threads in (1, 2):
            torch.set_num_threads(threads)
            times: dict[str, tuple[list[float], list[float]]] = {name: ([], []) for name in products}
            for _ in range(TURNS):
                for name, product in products.items():
                    times[name][0].extend(1e3 * seconds for seconds in timeit.repeat(product, number=1, repeat=3))
                env = os.environ | {"OMP_NUM_THREADS": str(threads)}
                for line in subprocess.check_output([program, path], env=env, text=True).splitlines():
                    name, milliseconds = line.split("\t")
                    times[name][1].append(float(milliseconds))
            for name, (theirs, ours) in times.items():
                print(f"| {name} | {threads} | {min(theirs):.1f} | {min(ours):.1f} |")


if __name__ == "__main__":
    main()
