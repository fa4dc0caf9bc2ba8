"""Each fusion fires on real exports, plain and decomposed. Near misses do not. Both give PyTorch's result."""

import math
import re
import subprocess
from pathlib import Path

import numpy
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import nn

KEYWAY = Path(__file__).resolve().parents[3] / "build/tools/keyway"
ROWS, IMAGE, HEADS = (2, 9, 32), (2, 8, 10, 12), (2, 4, 9, 16)


class Model(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.linear, self.norm = nn.Linear(32, 32), nn.BatchNorm2d(8)
        self.conv, self.depthwise = nn.Conv2d(8, 8, 3, padding=1), nn.Conv2d(8, 8, 3, padding=1, groups=8)
        self.scale, self.shift = nn.Parameter(torch.randn(32)), nn.Parameter(torch.randn(32))
        self.bias, self.keys = nn.Parameter(torch.randn(4, 9, 9)), nn.Parameter(torch.randn(2, 2, 9, 16))
        self.norm.running_mean.normal_()
        self.norm.running_var.uniform_(0.5, 2)

    def forward(self, x):
        return self.function(self, x)


def spelled_gelu(x, cubic=0.044715):
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + cubic * x**3)))


def spelled_rms_norm(m, x, dim=-1, power=2):
    return m.scale * (x * torch.rsqrt(x.pow(power).mean(dim, keepdim=True) + 1e-6))


def spelled_layer_norm(m, x, unbiased=False):
    spread = x.var(-1, keepdim=True, unbiased=unbiased)
    return (x - x.mean(-1, keepdim=True)) / torch.sqrt(spread + 1e-5) * m.scale + m.shift


def scores(m, x):
    return x @ x.cos().transpose(-1, -2) / 4 + m.bias


def weights_too(m, x):
    weights = scores(m, x).softmax(-1)
    return (weights @ x) + weights.mean(-1, keepdim=True)


def shared_heads(m, x):
    keys = (m.keys + x[:, :2])[:, :, None].expand(2, 2, 2, 9, 16).reshape(HEADS)
    return F.scaled_dot_product_attention(x, keys, keys)


def used_twice(m, x):
    y = m.linear(x)
    return y.relu().cumsum(1) * y


def written_between(m, x):
    y = m.linear(x)
    z = y.relu()
    y[0].zero_()
    return z + y


# The input's sizes, the model, and every step of its plan. The steps are regular expressions.
FUSED = {
    "elementwise run": (ROWS, lambda m, x: torch.where(x > 0, x.sin() * m.scale, -x).exp() + 1, ["fused::map"]),
    "in-place run": (ROWS, lambda m, x: x.sin().mul_(2).add_(m.shift).relu_(), ["fused::map"]),
    "linear epilogue": (ROWS, lambda m, x: F.mish(m.linear(x)) * m.scale + x, ["fused::linear.*steps=.*add"]),
    "spelled gelu": (ROWS, lambda m, x: spelled_gelu(m.linear(x)), [r"fused::linear.*steps=gelu_tanh\(x0\)\)"]),
    "epilogue past a view": (ROWS, lambda m, x: m.linear(x).view(2, 9, 4, 8).relu(), ["fused::linear.*steps="]),
    "convolution epilogue": (
        IMAGE,
        lambda m, x: (m.norm(m.conv(x)) + x).relu().sum(),
        ["convolution.*steps=", "sum|reduce"],
    ),
    "padding": (IMAGE, lambda m, x: m.conv(F.pad(x, (0, 1, 0, 1))).sum(), [r"margins=\[0, 1, 0, 1\]", "sum|reduce"]),
    "channels stay last": (
        IMAGE,
        lambda m, x: m.conv(
            F.interpolate(F.max_pool2d(F.hardswish(m.depthwise(m.conv(x))), 2), scale_factor=2.0)
        ).sum(),
        [
            "convolution",
            "convolution.*groups=8.*steps=",
            "max_pool2d",
            "resample",
            "resample",
            "convolution",
            "sum|reduce",
        ],
    ),
    "rms norm": (ROWS, spelled_rms_norm, ["aten::rms_norm.*weight="]),
    "layer norm": (ROWS, spelled_layer_norm, ["aten::native_layer_norm.*weight=.*bias="]),
    "attention": (HEADS, lambda m, x: scores(m, x).softmax(-1) @ x, ["cos|map", "fused::attention"]),
    "capped attention": (HEADS, lambda m, x: (scores(m, x).tanh() * 3).softmax(-1) @ x, ["cos|map", "attention.*tanh"]),
    "sdpa": (HEADS, lambda m, x: F.scaled_dot_product_attention(x, x, x, m.bias), ["attention"]),
}

# The input's sizes, the model, and what no step may match.
NEAR_MISSES = {
    "another cubic": (ROWS, lambda m, x: spelled_gelu(x, 0.04), "gelu"),
    "product used twice": (ROWS, used_twice, "fused::linear.*steps="),
    "product written to": (ROWS, written_between, r"fused::linear.*steps=.*add"),
    "padding with ones": (IMAGE, lambda m, x: m.conv(F.pad(x, (0, 1, 0, 1), value=1.0)), "margins="),
    "reflected padding": (IMAGE, lambda m, x: m.conv(F.pad(x, (1, 1, 1, 1), "reflect")), "margins="),
    "fourth power": (ROWS, lambda m, x: spelled_rms_norm(m, x, power=4), "rms_norm"),
    "unbiased variance": (ROWS, lambda m, x: spelled_layer_norm(m, x, unbiased=True), "layer_norm"),
    "softmax over queries": (HEADS, lambda m, x: scores(m, x).softmax(-2) @ x, "attention"),
    "weights used twice": (HEADS, weights_too, "attention"),
    "float64": (ROWS, lambda m, x: (x.double().sin() * 3 + 1).exp(), "fused::map"),
}


def keyway(*args):
    done = subprocess.run([KEYWAY, *args], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def checked_plan(sizes, function, decomposes, folder, *options, tolerance=2e-5):
    torch.manual_seed(0)
    model, x = Model(function).eval().requires_grad_(False), torch.randn(sizes)
    program = torch.export.export(model, (x,))
    torch.export.save(program.run_decompositions() if decomposes else program, folder / "model.pt2")
    numpy.save(folder / "x.npy", x.numpy())
    files = folder / "model.pt2", "--input", folder / "x.npy", *options
    keyway("run", *files, "--repeat", "3", "--output", folder / "y.safetensors")
    want = model(x)
    assert abs(load_file(folder / "y.safetensors")["output_0"] - want).max() <= tolerance * abs(want).max()
    return [line for line in keyway("trace", *files, "--optimized").splitlines() if not line.startswith("#")]


def expect_steps(plan, steps):
    assert len(plan) == len(steps) and all(map(re.search, steps, plan)), "\n".join(plan)


forms = pytest.mark.parametrize("decomposes", [False, True], ids=["plain", "decomposed"])


@forms
@pytest.mark.parametrize("name", FUSED)
def test_a_fusion_fires(name, decomposes, tmp_path):
    sizes, function, steps = FUSED[name]
    expect_steps(checked_plan(sizes, function, decomposes, tmp_path), steps)


@forms
@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_does_not(name, decomposes, tmp_path):
    sizes, function, forbidden = NEAR_MISSES[name]
    plan = "\n".join(checked_plan(sizes, function, decomposes, tmp_path))
    assert plan and not re.search(forbidden, plan), plan


def test_shared_heads_are_not_copied(tmp_path):
    expect_steps(checked_plan(HEADS, shared_heads, False, tmp_path), ["add|map", "enable_gqa=True"])


@forms
def test_it_compiles_under_autocast(decomposes, tmp_path):
    sizes, function, _ = FUSED["spelled gelu"]
    plan = checked_plan(sizes, function, decomposes, tmp_path, "--autocast", "bf16", tolerance=2e-2)
    expect_steps(plan, [r"bfloat16.*copy", r"lowbit::linear\(bfloat16.*weight=bfloat16.*steps=gelu"])


@pytest.mark.parametrize("name", ["elementwise run", "in-place run", "rms norm", "layer norm", "sdpa"])
def test_it_fuses_on_opencl(name, tmp_path):
    if not re.search(r"^opencl +\w+ +\w+ +[1-9]", keyway("devices"), re.MULTILINE):
        pytest.skip("there is no OpenCL device")
    sizes, function, steps = FUSED[name]
    expect_steps(checked_plan(sizes, function, True, tmp_path, "--device", "opencl"), steps)


@pytest.mark.parametrize(("channels", "kernel"), [(32, 1), (64, 3), (16, 2), (3, (4, 8)), (5, 3)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_convolution_saved_in_bfloat16_keeps_its_values_once_packed(channels, kernel, layout, tmp_path):
    model = nn.Sequential(nn.Conv2d(channels, 48, kernel, padding=1), nn.ReLU()).bfloat16().to(memory_format=layout)
    x = torch.randn(2, channels, 9, 11).bfloat16()
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "model.pt2")
    save_file({"input": x}, tmp_path / "x.safetensors")
    want = model.float()(x.float()).bfloat16()
    for repeat in "1", "3":
        files = "--input", tmp_path / "x.safetensors", "--output", tmp_path / "y.safetensors"
        keyway("run", tmp_path / "model.pt2", *files, "--repeat", repeat)
        torch.testing.assert_close(load_file(tmp_path / "y.safetensors")["output_0"], want)
