#!/usr/bin/env python3
"""Quantizes MiniLM and ResNet-50, and prints their size, time and likeness to Keyway's float run as a Markdown table.

The inputs that are compared were not used to calibrate. The exit status is 1 if a cosine is under 0.99.
It needs the folder of tools/bench/models.py, and scikit-image and Pillow for the pictures.
"""

import argparse
import importlib.util
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

Array: TypeAlias = NDArray[Any]
Inputs = dict[str, Array]

LEAST_COSINE = 0.99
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
        sys.exit("the pictures come from scikit-image; install it")
    image = Image.open(Path(package.origin).parent / "data" / name).convert("RGB").resize((224, 224))
    pixels = (np.asarray(image) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return {"pixel_values": np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], dtype=np.float32)}


def sentences() -> list[Inputs]:
    tokenizer = Tokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    tokenizer.enable_padding(length=128)
    encodings = tokenizer.encode_batch(SENTENCES)
    return [{"input_ids": np.array([e.ids]), "attention_mask": np.array([e.attention_mask])} for e in encodings]


def sentence_embedding(hidden: Array, inputs: Inputs) -> Array:
    return np.asarray(hidden[inputs["attention_mask"] == 1].mean(axis=0))


def logits(output: Array, _: Inputs) -> Array:
    return np.asarray(output[0])


def run(keyway: str, model: Path, inputs: Inputs, scratch: Path, *options: str) -> tuple[Array, str]:
    given, output = scratch / "inputs.safetensors", scratch / "outputs.safetensors"
    save_file(inputs, given)
    command = [keyway, "run", str(model), f"--input={given}", f"--output={output}", *options]
    report = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return load_file(output)["output_0"].copy(), report


def milliseconds(args: argparse.Namespace, model: Path, inputs: Inputs, scratch: Path) -> float:
    _, report = run(args.keyway, model, inputs, scratch, f"--repeat={args.runs}", f"--threads={args.threads}")
    return float(re.findall(r"median ([0-9.]+) ms", report)[0])


def compare(
    args: argparse.Namespace,
    name: str,
    calibration: list[Inputs],
    tests: list[Inputs],
    vector: Callable[[Array, Inputs], Array],
) -> bool:
    """Prints a row. A time is the lowest median of three turns, as other load only ever adds time."""
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        models = [args.folder / name / "model.pt2", scratch / "int8.pt2"]
        samples = scratch / "calibration.safetensors"
        save_file({key: np.concatenate([inputs[key] for inputs in calibration]) for key in calibration[0]}, samples)
        command = [args.keyway, "quantize", str(models[0]), f"--calibrate={samples}", f"--output={models[1]}"]
        subprocess.run(command, stdout=sys.stderr, check=True)
        cosines = []
        for inputs in tests:
            a, b = (vector(run(args.keyway, model, inputs, scratch)[0], inputs) for model in models)
            cosines.append(float(np.dot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)))
        turns = [[milliseconds(args, model, tests[0], scratch) for model in models] for _ in range(3)]
        float_ms, int8_ms = np.min(turns, axis=0)
        size = models[1].stat().st_size / models[0].stat().st_size
    print(f"| {name} | {size:.1%} | {np.min(cosines):.4f} | {float_ms:.1f} | {int8_ms:.1f} |", flush=True)
    return all(cosine >= LEAST_COSINE for cosine in cosines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("keyway", help="the keyway command")
    parser.add_argument("folder", type=Path, help="where the exported models are kept")
    parser.add_argument("--threads", type=int, default=1, help="threads of a timed run (default: 1)")
    parser.add_argument("--runs", type=int, default=5, help="runs in a turn (default: 5)")
    args = parser.parse_args()
    print("| Model | Size | Lowest cosine | Float (ms) | int8 (ms) |")
    print("|---|---:|---:|---:|---:|")
    calibration, tests = ([picture(name) for name in names] for names in (CALIBRATION_PICTURES, TEST_PICTURES))
    texts = sentences()
    alike = [
        compare(args, "resnet50", calibration, tests, logits),
        compare(args, "minilm_1x128", texts[:1], texts[1:], sentence_embedding),
    ]
    return 0 if all(alike) else 1


if __name__ == "__main__":
    sys.exit(main())
