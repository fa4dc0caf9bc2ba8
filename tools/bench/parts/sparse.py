"""CSR products on a million rows with ten million entries, beside PyTorch."""

import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import torch
from harness import REST_SECONDS, Bench, fastest_milliseconds, figures, in_turns, lowest
from report import Table
from safetensors.torch import save_file

ROWS = 1_000_000
PER_ROW = 10
WIDTH = 16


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


def in_pytorch(products: Mapping[str, Callable[[], torch.Tensor]], threads: int) -> dict[str, float]:
    torch.set_num_threads(threads)
    return {name: fastest_milliseconds(product, 3) for name, product in products.items()}


def measure(bench: Bench) -> Table:
    tensors = make_tensors()
    parts = tensors["starts"], tensors["columns"], tensors["values"]
    matrix = torch.sparse_csr_tensor(*parts, (ROWS, ROWS), check_invariants=True)
    products = {name: partial(torch.matmul, matrix, tensors[name]) for name in ("mv", "mm")}
    table = Table(["Product", "Threads", "Keyway (ms)", "PyTorch (ms)", "Times faster"])
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "tensors.safetensors")
        save_file(tensors | {f"{name}_result": product() for name, product in products.items()}, path)
        for threads in bench.threads:
            sides = {"Keyway": partial(figures, [bench.tool("bench/sparse"), path], threads)}
            sides["PyTorch"] = partial(in_pytorch, products, threads)
            ours, theirs = map(lowest, in_turns(bench, sides, REST_SECONDS).values())
            for name in products:
                table.add(f"`{name}`", threads, ours[name], theirs[name], theirs[name] / ours[name])
    return table
