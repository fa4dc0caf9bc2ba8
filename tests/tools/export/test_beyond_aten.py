"""What exports call beyond ATen gives PyTorch's result, plain and decomposed, on each backend."""

import subprocess
from pathlib import Path

import numpy
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch._higher_order_ops import associative_scan, scan
from torch._higher_order_ops import map as map_rows

KEYWAY = Path(__file__).resolve().parents[3] / "build/tools/keyway"


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.weight = function, torch.nn.Parameter(torch.randn(4, 4), requires_grad=False)

    def forward(self, x):
        return self.function(self.weight, x)


def recurrence(w, x):
    def step(state, row):
        state = torch.tanh(state @ w + row)
        return state, state * 2

    return scan(step, torch.zeros(4), x)


def scan_of_weights(w, x):
    return scan(lambda state, row: (state * row, state + row), x[0], w)


def linear_recurrence(w, x):
    return associative_scan(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (x.sin(), x @ w), 0, combine_mode="generic")


def nested_vmap(w, x):
    def against_columns(row, matrix):
        return torch.vmap(lambda column: column.dot(row), in_dims=1)(matrix)

    return torch.vmap(against_columns, (0, None), out_dims=1)(x, w), torch.vmap(lambda row: row.sum())(x)


CASES = {
    "scan": recurrence,
    "scan over a weight": scan_of_weights,
    "associative scan": linear_recurrence,
    "map": lambda w, x: map_rows(lambda row, matrix: (row @ matrix, row.sum()), x, w),
    "nested vmap": nested_vmap,
    "effect tokens": lambda w, x: (torch.linalg.solve(x.T @ x + torch.eye(4), w), torch.linalg.cholesky(x.T @ x)),
}


def run(program, x, folder, *options):
    torch.export.save(program, folder / "model.pt2")
    numpy.save(folder / "x.npy", x.numpy())
    files = folder / "model.pt2", "--input", folder / "x.npy", "--output", folder / "y.safetensors"
    subprocess.run([KEYWAY, "run", *files, "--repeat", "3", *options], check=True)
    return [tensor for _, tensor in sorted(load_file(folder / "y.safetensors").items())]


@pytest.mark.parametrize("device", ["cpu", "opencl"])
@pytest.mark.parametrize("decomposes", [False, True], ids=["plain", "decomposed"])
@pytest.mark.parametrize("name", CASES)
def test_it_matches_pytorch(name, decomposes, device, tmp_path):
    torch.manual_seed(0)
    torch.compiler.reset()
    model, x = Model(CASES[name]), torch.randn(6, 4)
    program = torch.export.export(model, (x,))
    got = run(program.run_decompositions() if decomposes else program, x, tmp_path, "--device", device)
    torch.testing.assert_close(got, list(model(x)), rtol=1e-4, atol=1e-5)


@pytest.fixture(scope="module")
def companions():
    """The libraries' operators, as far as an export needs them."""
    library = torch.library.Library("torchvision", "FRAGMENT")
    library.define("nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
    library.define(
        "roi_align(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, SymInt pooled_width, "
        "int sampling_ratio, bool aligned) -> Tensor"
    )

    def some_indices(boxes, *_):
        return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)

    def some_regions(x, rois, _, height, width, *__):
        return x.new_empty(len(rois), x.shape[1], height, width)

    torch.library.register_fake("torchvision::nms", some_indices, lib=library)
    torch.library.register_fake("torchvision::roi_align", some_regions, lib=library)
    return library, torch.ops.torchvision


def test_a_box_is_suppressed_only_by_one_that_is_kept(companions, tmp_path):
    rows = torch.tensor([[2, 0, 12, 10, 0.8], [0, 0, 10, 10, 0.9], [4, 0, 14, 10, 0.7], [20, 20, 21, 21, 0.95]])
    model = Model(lambda _, x: companions[1].nms(x[:, :4], x[:, 4], 0.5))
    assert run(torch.export.export(model, (rows,)), rows, tmp_path)[0].tolist() == [3, 1, 2]


def test_aligned_regions_are_means_of_bilinear_samples(companions, tmp_path):
    x, rois = torch.randn(2, 3, 8, 10), torch.tensor([[1, 2.6, 3.0, 15.2, 12.0]])
    model = Model(lambda _, x: companions[1].roi_align(x, rois, 0.5, 2, 3, 2, True))
    rows, columns = 1.5 + (torch.arange(4) + 0.5) * 4.5 / 4, 1.3 + (torch.arange(6) + 0.5) * 6.3 / 6
    grid = torch.stack(torch.meshgrid(columns / 5 - 1, rows / 4 - 1, indexing="xy"), -1)
    want = F.avg_pool2d(F.grid_sample(x[1:], grid[None], align_corners=False), 2)
    torch.testing.assert_close(run(torch.export.export(model, (x,)), x, tmp_path)[0], want)


@pytest.mark.parametrize("name", ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"])
def test_every_float8_is_read_and_rounded_to_as_in_pytorch(name, tmp_path):
    dtype = getattr(torch, f"float8_{name}")
    codes = torch.arange(256, dtype=torch.uint8).view(dtype)
    halves = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.bfloat16).float()
    x = torch.cat([halves, halves * (1 + 2**-20), halves * (1 - 2**-20)])
    model = Model(lambda _, x: (x.to(dtype).float(), codes.float() + 0 * x[2**15]))
    got = run(torch.export.export(model, (x,)), x, tmp_path)
    torch.testing.assert_close(got, list(model(x)), rtol=0, atol=0, equal_nan=True)
