"""The models that are measured, and their exports, which are made once and kept."""

import contextlib
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import networks
import torch
import transformers
from harness import ROOT, Bench, number_in, run_process
from safetensors.torch import save_file

sys.path.insert(0, str(ROOT / "tools"))
import keyway_export  # noqa: E402
from keyway_export.whole import Results, load_model  # noqa: E402

transformers.logging.disable_progress_bar()


@dataclass(frozen=True)
class Source:
    hub_name: str
    config: dict[str, Any]  # Enough to build the same network with random weights, and no download.


MINILM = Source(
    "sentence-transformers/all-MiniLM-L6-v2",
    {"model_type": "bert", "hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536},
)
DISTILGPT2 = Source("distilbert/distilgpt2", {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"], "n_layer": 6})
RESNET = Source(
    "microsoft/resnet-50",
    {"model_type": "resnet", "architectures": ["ResNetForImageClassification"], "num_labels": 1000},
)
VIT = Source(
    "google/vit-base-patch16-224",
    {"model_type": "vit", "architectures": ["ViTForImageClassification"], "num_labels": 1000},
)
WHISPER = Source("openai/whisper-tiny", {"model_type": "whisper"})

# A folder's name, its source, and the options of keyway-export.
MODELS = {
    "minilm_1x16": (MINILM, ["--tokens=16"]),
    "minilm_1x128": (MINILM, ["--tokens=128"]),
    "minilm_8x128": (MINILM, ["--tokens=128", "--batch=8"]),
    "distilgpt2_1x16": (DISTILGPT2, ["--tokens=16"]),
    "distilgpt2_1x128": (DISTILGPT2, ["--tokens=128"]),
    "resnet50": (RESNET, []),
    "vit_base": (VIT, []),
    "whisper_tiny_encoder": (WHISPER, []),
}


def folder_of(bench: Bench, name: str) -> Path:
    return bench.models / (f"{name}_random" if bench.random_weights else name)


def source_of(bench: Bench, name: str) -> str:
    source, _ = MODELS[name]
    if not bench.random_weights:
        return source.hub_name
    transformers.AutoConfig.for_model(**source.config).save_pretrained(folder_of(bench, name))
    return str(folder_of(bench, name))


def export(bench: Bench, source: str, folder: Path, options: list[str]) -> Path:
    if not (folder / "expected.safetensors").exists():
        with contextlib.redirect_stdout(sys.stderr):
            keyway_export.main([source, str(folder), f"--keyway={bench.tool('keyway')}", *options])
    return folder


def export_network(folder: Path, name: str) -> Path:
    if not (folder / "expected.safetensors").exists():
        folder.mkdir(parents=True, exist_ok=True)
        module, inputs = networks.build(name)
        torch.export.save(torch.export.export(module, (), inputs), folder / "model.pt2")
        save_file(inputs, folder / "inputs.safetensors")
        save_file({"output_0": module(**inputs).contiguous()}, folder / "expected.safetensors")
    return folder


def exported(bench: Bench, name: str) -> Path:
    """The folder of model.pt2, inputs.safetensors and expected.safetensors."""
    if name in networks.NETWORKS:
        return export_network(bench.models / name, name)
    options = MODELS[name][1] + (["--random-weights"] if bench.random_weights else [])
    return export(bench, source_of(bench, name), folder_of(bench, name), options)


def eager(bench: Bench, name: str) -> torch.nn.Module:
    """The module that was exported, with the same weights."""
    if name in networks.NETWORKS:
        return networks.build(name)[0]
    return Results(load_model(source_of(bench, name), bench.random_weights))


def as_program(folder: Path) -> torch.export.ExportedProgram:
    """Without its guards, which a converter cannot run once the program has been saved."""
    program = torch.export.load(folder / "model.pt2")
    program._guards_code.clear()
    return program


def as_onnx(folder: Path) -> Path:
    """The same exported program, converted by PyTorch."""
    path = folder / "model.onnx"
    if not path.exists():
        torch.onnx.export(as_program(folder), f=path, verbose=False)
    return path


def keyway_milliseconds(
    bench: Bench, model: Path, inputs: Path, output: Path, threads: int, runs: int, *more: str
) -> float:
    """The fastest run of `keyway run`, which gets two more: the first compiles, and the second packs weights."""
    files = [f"--input={inputs}", f"--output={output}"]
    options = [f"--device={bench.device}", f"--threads={threads}", f"--repeat={runs + 2}", *more]
    return number_in(run_process([bench.tool("keyway"), "run", model, *files, *options]).output, "fastest # ms")
