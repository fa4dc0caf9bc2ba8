"""Models in int8, beside ONNX Runtime's int8. The inputs that are compared were not used to calibrate."""

import importlib.util
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any, TypeAlias

import numpy as np
import onnx
import runtimes
import zoo
from harness import REST_SECONDS, Bench, Failure, best_in_turns, check, fastest_milliseconds, isolated, run_process
from numpy.typing import NDArray
from onnxruntime import quantization
from PIL import Image
from plot import bar_chart
from report import Table
from safetensors.numpy import load_file
from tokenizers import Tokenizer

Array: TypeAlias = NDArray[Any]
Inputs = dict[str, Array]

TRANSFORMERS = [
    "minilm_1x128",
    "vit_base",
    "whisper_tiny_encoder",
    "yolos_tiny",
    "depth_anything_small",
]
MODELS = [*TRANSFORMERS, "resnet50", "hrnet_w18_small", "efficientnet_v2_s", "resnext50"]
RUNS = 5
CALIBRATION_PICTURES = ["astronaut.png", "chelsea.png", "rocket.jpg", "hubble_deep_field.jpg", "coins.png"]
TEST_PICTURES = ["coffee.png", "motorcycle_left.png", "camera.png", "retina.jpg", "clock_motion.png", "brick.png"]
SENTENCES = [
    "A man is playing a guitar on the steps of the library.",
    "The central bank left interest rates unchanged for the third month running.",
    "Could you tell me how to get to the nearest train station?",
    "Photosynthesis turns light, water and carbon dioxide into sugar and oxygen.",
    "I waited an hour for cold soup, and I will not be going back.",
    "The compiler rejected the program because a variable was used before it was declared.",
    "Rain.",
]


def picture(name: str) -> Inputs:
    package = importlib.util.find_spec("skimage")
    if not package or not package.origin:
        raise Failure("the pictures come from scikit-image; install it")
    image = Image.open(Path(package.origin).parent / "data" / name).convert("RGB").resize((224, 224))
    pixels = (np.asarray(image) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return {"pixel_values": np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], dtype=np.float32)}


def sentences() -> list[Inputs]:
    tokenizer = Tokenizer.from_pretrained(zoo.MINILM.hub_name)
    tokenizer.enable_padding(length=128)
    encodings = tokenizer.encode_batch(SENTENCES)
    return [{"input_ids": np.array([e.ids]), "attention_mask": np.array([e.attention_mask])} for e in encodings]


def samples(name: str, folder: Path) -> tuple[list[Inputs], list[Inputs]]:
    """To calibrate on, and to test on. They are real ones for the models that have real weights and take them."""
    if name == "minilm_1x128":
        return sentences()[:3], sentences()[3:]
    if name in ("resnet50", "vit_base"):
        return [picture(file) for file in CALIBRATION_PICTURES], [picture(file) for file in TEST_PICTURES]
    given, draw = load_file(folder / "inputs.safetensors"), np.random.default_rng(0)
    return [{key: draw.permuted(array) for key, array in given.items()} for _ in range(3)], [given]


class Reader:
    def __init__(self, batches: list[Inputs]) -> None:
        self.batches = iter(batches)

    def get_next(self) -> Inputs | None:
        return next(self.batches, None)


def by_onnx_runtime(folder: Path, calibration: list[Inputs], is_transformer: bool, bits: int) -> Path:
    """As its manual advises: scales found at run time for transformers, and fixed ones for convolutional networks."""
    path, settings = folder / f"int{bits}.onnx", {"per_channel": True, "reduce_range": bits == 7}
    if not path.exists():
        with tempfile.TemporaryDirectory() as scratch:
            ready = Path(scratch, "ready.onnx")
            onnx.save(onnx.load(zoo.as_onnx(folder)), ready)
            quantization.quant_pre_process(ready, ready, skip_symbolic_shape=True)
            if is_transformer:
                quantization.quantize_dynamic(ready, path, op_types_to_quantize=["MatMul", "Gemm"], **settings)
            else:
                unsigned = quantization.QuantType.QUInt8
                quantization.quantize_static(ready, path, Reader(calibration), activation_type=unsigned, **settings)
    return path


def relative_error(run: runtimes.Run, tests: list[Inputs], wanted: list[Array]) -> float:
    gaps = sum(((run(inputs) - want).astype("float64") ** 2).sum() for inputs, want in zip(tests, wanted, strict=True))
    return float((gaps / sum((want.astype("float64") ** 2).sum() for want in wanted)) ** 0.5)


def compare(bench: Bench, name: str) -> list[float]:
    """The times of Keyway's float32, of its int8 and of the peer's int8, and then the errors of those two."""
    sys.path.insert(0, str(bench.build / "tools/python"))
    folder, threads = zoo.exported(bench, name), bench.threads[-1]
    calibration, tests = samples(name, folder)
    run_process(
        [bench.tool("keyway"), "quantize", folder / "model.pt2", "--weights=int8", f"--output={folder / 'int8.pt2'}"]
    )
    exact = runtimes.in_keyway(folder / "model.pt2")
    wanted = [exact(inputs).copy() for inputs in tests]
    # Without VNNI its sums can saturate, which weights of 7 bits prevent. It gets the more exact of the two.
    peers = [
        runtimes.in_onnx_runtime(by_onnx_runtime(folder, calibration, name in TRANSFORMERS, n), threads) for n in (7, 8)
    ]
    peer = min(peers, key=lambda run: relative_error(run, tests, wanted))
    errors = [relative_error(run, tests, wanted) for run in (runtimes.in_keyway(folder / "int8.pt2"), peer)]
    check(errors[0] < 0.2, f"{name} has a relative error of {errors[0]}")
    with tempfile.TemporaryDirectory() as scratch:
        files = folder / "inputs.safetensors", Path(scratch, "output.safetensors")
        sides = {
            file: partial(zoo.keyway_milliseconds, bench, folder / file, *files, threads, RUNS)
            for file in ("model.pt2", "int8.pt2")
        }
        sides["peer"] = partial(fastest_milliseconds, partial(peer, tests[0]), RUNS)
        return [*best_in_turns(bench, sides, REST_SECONDS).values(), *errors]


def measure(bench: Bench) -> Table:
    times = "Keyway, float32 (ms)", "Keyway, int8 (ms)", "ONNX Runtime, int8 (ms)"
    table, leads = Table(["Model", *times, "Times faster", "Keyway's error", "ONNX Runtime's error"]), {}
    for name in filter(bench.wants, MODELS):
        whole, ours, theirs, *errors = isolated(compare, bench, name)
        leads[name] = theirs / ours
        table.add(name, whole, ours, theirs, leads[name], *errors)
        print(*table.rows[-1], sep=", ", file=sys.stderr)
    table.add("Geometric mean", "", "", "", geometric_mean(leads.values()), "", "")
    table.plot = bar_chart(
        "Times the speed of ONNX Runtime's int8", {name: {"Keyway": lead} for name, lead in leads.items()}
    )
    return table
