"""MiniLM and ResNet-50 in int8 beside Keyway's float run. The inputs that are compared were not used to calibrate."""

import importlib.util
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import zoo
from harness import Bench, Failure, best_in_turns, check, run_process
from numpy.typing import NDArray
from PIL import Image
from report import Table
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

Array: TypeAlias = NDArray[Any]
Inputs = dict[str, Array]

LEAST_COSINE = 0.99
RUNS = 7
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


def sentence_embedding(hidden: Array, inputs: Inputs) -> Array:
    return np.asarray(hidden[inputs["attention_mask"] == 1].mean(axis=0))


def logits(output: Array, _: Inputs) -> Array:
    return np.asarray(output[0])


def quantize(bench: Bench, model: Path, calibration: list[Inputs], scratch: Path) -> Path:
    samples, quantized = scratch / "calibration.safetensors", scratch / "int8.pt2"
    save_file({key: np.concatenate([inputs[key] for inputs in calibration]) for key in calibration[0]}, samples)
    run_process([bench.tool("keyway"), "quantize", model, "--calibrate", samples, "--output", quantized])
    return quantized


def result(bench: Bench, model: Path, given: Path, output: Path) -> Array:
    run_process([bench.tool("keyway"), "run", model, "--input", given, "--output", output])
    return np.array(load_file(output)["output_0"])


def compare(
    bench: Bench, name: str, calibration: list[Inputs], tests: list[Inputs], vector: Callable[[Array, Inputs], Array]
) -> list[str | float]:
    with tempfile.TemporaryDirectory() as scratch:
        whole = zoo.exported(bench, name) / "model.pt2"
        quantized = quantize(bench, whole, calibration, Path(scratch))
        files = Path(scratch, "inputs.safetensors"), Path(scratch, "outputs.safetensors")
        cosines = []
        for inputs in tests:
            save_file(inputs, files[0])
            a, b = (vector(result(bench, model, *files), inputs) for model in (whole, quantized))
            cosines.append(float(np.dot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)))
        check(all(cosine >= LEAST_COSINE for cosine in cosines), f"the cosines of {name} are {cosines}")
        models = {"float": whole, "int8": quantized}
        sides = {side: partial(zoo.keyway_milliseconds, bench, path, *files, 1, RUNS) for side, path in models.items()}
        size = quantized.stat().st_size / whole.stat().st_size
        return [f"{size:.1%}", f"{min(cosines):.4f}", *best_in_turns(bench, sides).values()]


def measure(bench: Bench) -> Table:
    table = Table(["Model", "Size", "Lowest cosine", "Float (ms)", "int8 (ms)"])
    calibration, tests = ([picture(name) for name in names] for names in (CALIBRATION_PICTURES, TEST_PICTURES))
    table.add("ResNet-50", *compare(bench, "resnet50", calibration, tests, logits))
    texts = sentences()
    table.add("MiniLM, weights only", *compare(bench, "minilm_1x128", texts[:1], texts[1:], sentence_embedding))
    return table
