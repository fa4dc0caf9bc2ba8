"""`keyway quantize --weights`, and models that PyTorch quantized, on real exports."""

import json
import re
import subprocess
import zipfile

import numpy
import pytest
import torch
import torch.ao.quantization.fx._decomposed  # noqa: F401
import transformers
from keyway.quantization import quantize
from safetensors.torch import load_file, save_file
from test_export import NO_END, export
from test_fusions import KEYWAY, keyway
from torch import nn

ERRORS = {"bf16": 0.006, "int8": 0.02, "int4": 0.2}
SIZES = {"bf16": 0.52, "int8": 0.29, "int4": 0.29}
QUANTIZED = torch.ops.quantized_decomposed


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(200, 64), nn.Linear(64, 200)
        self.query, self.key, self.value = (nn.Linear(64, size) for size in (64, 64, 64))
        self.head.weight = self.table.weight
        self.register_buffer("total", torch.zeros(64))

    def forward(self, x):
        x = self.table(x)
        self.total += x.mean((0, 1))
        return self.head(self.query(x) * self.key(x).sigmoid() + self.value(x) + self.total)


class Convolutions(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(32, 64, 3, padding=1),
            nn.BatchNorm2d(64),
            nn.ReLU(),
            nn.Conv2d(64, 64, 3, 2, groups=2),
            nn.ConvTranspose2d(64, 32, 2, 2),
            nn.Flatten(2),
            nn.Conv1d(32, 64, 5, dilation=2),
            nn.Unflatten(2, (1, 1, -1)),
            nn.Conv3d(64, 32, 1),
        )

    def forward(self, x):
        return self.layers(x)


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.matrices = nn.Parameter(torch.randn(4, 64, 96))

    def forward(self, x):
        return torch.bmm(self.matrices[x[:, :4].argmax(-1)], x[:, :, None])[..., 0]


MODELS = {
    "tied": (Tied, lambda n: torch.randint(200, (n, 7)), "lowbit::embedding"),
    "convolutions": (Convolutions, lambda n: torch.randn(n, 32, 9, 10), "lowbit::convolution"),
    "experts": (Experts, lambda n: torch.randn(n, 96), "lowbit::experts"),
}


def saved(name, folder, decomposes=False):
    torch.manual_seed(0)
    kind, draw, _ = MODELS[name]
    model = kind().eval().requires_grad_(False)
    program = torch.export.export(model, (draw(2),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    torch.export.save(program.run_decompositions() if decomposes else program, folder / "float.pt2")
    return model, draw


def result(path, x, *options):
    numpy.save(path.with_name("x.npy"), x.numpy())
    keyway("run", path, "--input", path.with_name("x.npy"), "--output", path.with_name("y.safetensors"), *options)
    return load_file(path.with_name("y.safetensors"))["output_0"].clone()


def plan(path):
    return keyway("trace", path, "--input", path.with_name("x.npy"), "--optimized")


def error(got, want):
    return float((got - want).norm() / want.norm())


def weight_bytes(path):
    return sum(m.file_size for m in zipfile.ZipFile(path).infolist() if re.search("data/weights/[^.]*$", m.filename))


def refusal(*args):
    done = subprocess.run([KEYWAY, "quantize", *args], capture_output=True, text=True)
    assert done.returncode != 0
    return done.stderr


@pytest.mark.parametrize("decomposes", [False, True], ids=["plain", "decomposed"])
@pytest.mark.parametrize("weights", ERRORS)
@pytest.mark.parametrize("name", MODELS)
def test_a_model_shrinks_and_keeps_its_shapes(name, weights, decomposes, tmp_path):
    model, draw = saved(name, tmp_path, decomposes)
    small = tmp_path / "small.pt2"
    assert (
        f"{weights}: " in keyway("quantize", tmp_path / "float.pt2", "--weights", weights, "-o", small)
        or weights == "int4"
    )
    assert weight_bytes(small) < SIZES[weights] * weight_bytes(tmp_path / "float.pt2") + 3000
    x = draw(5)
    want = model(x)
    assert error(result(small, x), want) < ERRORS[weights]
    assert error(result(small, x, "--no-optimize"), want) < ERRORS[weights]
    assert MODELS[name][2] in plan(small)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.same, self.line = nn.Conv2d(8, 8, 3, padding="same"), nn.Conv1d(8, 32, 3)
        self.rows, self.batches = nn.Linear(32, 32), nn.Linear(23, 16, bias=False)

    def forward(self, x):
        x = self.line(self.same(x).view(x.shape[0], 8, 25))
        return self.batches(self.rows(x.mT.contiguous()).mT)


@pytest.mark.parametrize("decomposes", [False, True])
def test_fixed_scales_reach_every_product_of_a_dynamic_model(decomposes, tmp_path):
    torch.manual_seed(0)
    model, rows = Mixed().eval(), torch.randn(10, 8, 5, 5)
    program = torch.export.export(model, (rows[:3].clone(),), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    torch.export.save(program.run_decompositions() if decomposes else program, tmp_path / "float.pt2")
    numpy.save(tmp_path / "rows.npy", rows.numpy())
    for name, options in ("fused.pt2", ()), ("pairs.pt2", ("--no-fuse",)):
        files = tmp_path / "float.pt2", "--calibrate", tmp_path / "rows.npy", "-o", tmp_path / name
        keyway("quantize", *files, "--activations", "all", *options)
        assert error(result(tmp_path / name, rows[-3:]), model(rows[-3:]).detach()) < 0.03
    graph = str(torch.export.load(tmp_path / "pairs.pt2").graph)
    assert graph.count("decomposed.quantize_per_tensor") == graph.count("decomposed.dequantize_per_channel") == 4


def test_a_refusal_says_why_each_weight_stays_float(tmp_path):
    model = nn.Sequential(nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2)).eval().bfloat16()
    x = torch.randn(2, 2, 3, 3).bfloat16()
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "small.pt2")
    save_file({"input": x}, tmp_path / "x.safetensors")
    files = tmp_path / "small.pt2", "-o", tmp_path / "out.pt2"
    assert "0.weight: it has under 512 elements" in refusal(*files, "--weights", "int8")
    assert "constant float32 weight" in refusal(*files, "--calibrate", tmp_path / "x.safetensors")


def test_products_of_one_input_are_joined(tmp_path):
    _, draw = saved("tied", tmp_path)
    quantize(tmp_path / "float.pt2", tmp_path / "small.pt2", activations="none")
    x = draw(3)
    assert error(result(tmp_path / "small.pt2", x), result(tmp_path / "small.pt2", x, "--no-optimize")) < 1e-5
    assert re.findall(r"lowbit::linear.*sizes=\[(\d+)", plan(tmp_path / "small.pt2")) == ["192", "200"]


@pytest.mark.parametrize("name", MODELS)
def test_it_runs_on_opencl(name, tmp_path):
    if not re.search(r"^opencl +\w+ +\w+ +[1-9]", keyway("devices"), re.MULTILINE):
        pytest.skip("there is no OpenCL device")
    _, draw = saved(name, tmp_path)
    quantize(tmp_path / "float.pt2", tmp_path / "small.pt2", "int4", activations="none")
    x = draw(3)
    assert error(result(tmp_path / "small.pt2", x, "--device", "opencl"), result(tmp_path / "small.pt2", x)) < 1e-4


def test_annotations_choose_each_format(tmp_path):
    saved("tied", tmp_path)
    seen = {}

    def annotate(note):
        seen[note.weight] = note.op, note.shape, note.format
        note.format = {"query.weight": "float", "key.weight": "bf16"}.get(note.weight, note.format)

    report = quantize(tmp_path / "float.pt2", tmp_path / "small.pt2", "int4", annotate=annotate)
    assert seen["value.weight"] == ("aten::linear", (64, 64), "int4")
    assert "query.weight: it was annotated so" in report and "bf16: 1 weights" in report and "int4: 1 weights" in report
    with pytest.raises(ValueError, match="the format of .* not 'int3'"):
        quantize(tmp_path / "float.pt2", tmp_path / "other.pt2", annotate=lambda note: setattr(note, "format", "int3"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["float.pt2", "small.pt2"]


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    torch.manual_seed(0)
    sizes = {"vocab_size": 128, "hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4}
    config = transformers.MixtralConfig(
        **sizes, **NO_END, num_hidden_layers=2, num_key_value_heads=2, num_local_experts=2, initializer_range=0.15
    )
    folder = export(
        transformers.AutoModelForCausalLM.from_config(config), tmp_path_factory.mktemp("decoder"), "--cache=4096"
    )
    save_file({"input_ids": torch.randint(128, (8, 40))}, folder / "texts.safetensors")
    return folder


def divergence(folder, *options):
    files = folder / "model.pt2", "--calibrate", folder / "texts.safetensors", "-o", folder / "small.pt2"
    report = keyway("quantize", *files, "--weights", "int4", *options)
    assert "chooses among experts" in report or "under 512 elements" in report
    return float(re.search(r"KL divergence ([^,]+),", report)[1]), (folder / "small.pt2").stat().st_size


def test_a_decoder_meets_a_limit_with_no_stored_cache(decoder):
    loose, least_bytes = divergence(decoder)
    tight, more_bytes = divergence(decoder, "--max-error", str(loose / 3))
    assert loose / 30 < tight <= loose / 3 and least_bytes < more_bytes < (decoder / "model.pt2").stat().st_size / 6
    steps = keyway("trace", decoder / "small.pt2", "--input", decoder / "inputs.safetensors", "--optimized")
    assert all(name in steps for name in ("lowbit::experts", "fused::rotate", "enable_gqa=True"))


def test_a_lost_signal_is_a_failure(tmp_path):
    layer = nn.Linear(64, 32, bias=False).requires_grad_(False)
    layer.weight[:, ::32] = 1e4
    x = torch.randn(8, 64)
    x[:, ::32] = 0
    torch.export.save(torch.export.export(layer, (x[:2].clone(),)), tmp_path / "float.pt2")
    numpy.save(tmp_path / "x.npy", x.numpy())
    text = refusal(
        tmp_path / "float.pt2", "--weights", "int8", "--calibrate", tmp_path / "x.npy", "-o", tmp_path / "small.pt2"
    )
    assert "no longer follows its input" in text and sorted(path.suffix for path in tmp_path.iterdir()) == [
        ".npy",
        ".pt2",
    ]


class Paired(nn.Module):
    """What PT2E makes of a convolution and a linear layer."""

    def __init__(self):
        super().__init__()
        for name, sizes in {"filter": (32, 16, 3, 3), "matrix": (20, 32)}.items():
            self.register_buffer(name, torch.randint(-127, 128, sizes, dtype=torch.int8))
            self.register_buffer(f"{name}_scales", torch.rand(sizes[0]) / 1000)
            self.register_buffer(f"{name}_zeros", torch.zeros(sizes[0], dtype=torch.int64))

    def weight(self, name):
        parts = (getattr(self, name + end) for end in ("", "_scales", "_zeros"))
        return QUANTIZED.dequantize_per_channel(*parts, 0, -127, 127, torch.int8)

    def forward(self, x):
        steps = 0.03, 5, -128, 127, torch.int8
        x = QUANTIZED.dequantize_per_tensor(QUANTIZED.quantize_per_tensor(x, *steps), *steps)
        return nn.functional.linear(
            nn.functional.conv2d(x, self.weight("filter"), stride=2).mean((2, 3)), self.weight("matrix")
        )


def test_what_pt2e_quantized_runs_on_the_integer_kernels(tmp_path):
    model, x = Paired(), torch.randn(2, 16, 9, 9)
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "model.pt2")
    assert error(result(tmp_path / "model.pt2", x), model(x)) < 1e-5
    assert re.search(r"lowbit::convolution.*input_steps=(.|\n)*lowbit::linear", plan(tmp_path / "model.pt2"))


# What torchao's int8 weights, int8 weights and activations, and decomposed int4 weights are exported as.
SPELLINGS = {
    "cast": lambda m, x: x @ m.bytes.t().float() * m.scales[:, 0, 0],
    "int_mm": lambda m, x: torch._int_mm((x * 20).to(torch.int8), m.bytes.t()).float() * m.scales[:, 0, 0],
    "groups": lambda m, x: x @ ((m.bytes.view(128, 5, 32).float() - m.zeros.float()) * m.scales).view(128, 160).t(),
}


class Spelled(nn.Module):
    def __init__(self, name):
        super().__init__()
        self.function = SPELLINGS[name]
        self.register_buffer("bytes", torch.randint(-128, 128, (128, 160), dtype=torch.int8))
        self.register_buffer("scales", torch.rand(128, 5, 1))
        self.register_buffer("zeros", torch.zeros(128, 5, 1, dtype=torch.int8))

    def forward(self, x):
        return self.function(self, x)


@pytest.mark.parametrize("name", SPELLINGS)
def test_what_torchao_quantized_stays_in_bytes(name, tmp_path):
    model, x = Spelled(name), torch.randn(20, 160)
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "model.pt2")
    assert error(result(tmp_path / "model.pt2", x), model(x)) < 1e-5
    assert "lowbit::linear" in plan(tmp_path / "model.pt2")


def test_pickled_subclasses_are_refused_with_a_line_that_exists(tmp_path):
    saved("experts", tmp_path)
    with zipfile.ZipFile(tmp_path / "float.pt2") as old, zipfile.ZipFile(tmp_path / "pickled.pt2", "w") as new:
        for name in old.namelist():
            data = old.read(name)
            if name.endswith("weights_config.json"):
                data = json.dumps(
                    {"config": {k: v | {"use_pickle": True} for k, v in json.loads(data)["config"].items()}}
                )
            new.writestr(name, data)
    line = re.search(
        r"call (\S+)\.(\w+)\(model\)", refusal(tmp_path / "pickled.pt2", "--weights", "int8", "-o", tmp_path / "x.pt2")
    )
    assert callable(getattr(eval(line[1]), line[2]))
