#!/usr/bin/env python3
"""Exports a Hugging Face model for `keyway run`, with sample inputs and PyTorch's outputs.

Writes model.pt2, inputs.safetensors and expected.safetensors to a folder. Operators that `keyway ops` does not
list are decomposed. Needs torch, transformers and safetensors.
"""

import argparse
import json
import operator
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from safetensors.torch import save_file
from transformers.cache_utils import Cache, DynamicLayer

Inputs = dict[str, torch.Tensor]

SHORTEST_CACHE = 8  # The sample that is traced must leave some of it free.


class Export(NamedTuple):
    program: torch.export.ExportedProgram
    inputs: Inputs
    expected: torch.Tensor


class FirstOutput(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """Returns only the logits or the last hidden state, as a plain tensor that needs no Python class to read."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, **inputs: torch.Tensor) -> Any:
        return self.model(**inputs)[0]


class BufferLayer(DynamicLayer):  # type: ignore[misc, unused-ignore]
    """One layer's cache, in buffers of a fixed length whose first `position` places are filled."""

    def __init__(self, keys: torch.Tensor, values: torch.Tensor, position: int) -> None:
        super().__init__()
        self.keys, self.values, self.position = keys, values, position

    def update(self, keys: torch.Tensor, values: torch.Tensor, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        count = keys.shape[2]
        self.keys.narrow(2, self.position, count).copy_(keys)
        self.values.narrow(2, self.position, count).copy_(values)
        return self.keys.narrow(2, 0, self.position + count), self.values.narrow(2, 0, self.position + count)


class Decoder(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """Takes the tokens that follow the first `position` of a text, and returns the logits of the next one."""

    def __init__(self, model: Any, length: int) -> None:
        super().__init__()
        self.model = model
        layers = model(torch.zeros(1, 1, dtype=torch.int64), use_cache=True).past_key_values.layers
        if any(type(layer) is not DynamicLayer for layer in layers):
            sys.exit("--cache needs a model whose every layer attends to the whole text")
        for i, layer in enumerate(layers):
            for name, sample in (("keys", layer.keys), ("values", layer.values)):
                self.register_buffer(f"{name}_{i}", sample.new_zeros(1, sample.shape[1], length, sample.shape[3]))
        self.n_layers = len(layers)
        ends = model.generation_config.eos_token_id
        self.register_buffer("end_tokens", torch.tensor([] if ends is None else ends, dtype=torch.int64))

    def forward(self, input_ids: torch.Tensor, position: int) -> Any:
        buffers = [(getattr(self, f"keys_{i}"), getattr(self, f"values_{i}")) for i in range(self.n_layers)]
        cache = Cache(layers=[BufferLayer(keys, values, position) for keys, values in buffers])
        seen = torch.arange(position + input_ids.shape[1])
        new = torch.arange(input_ids.shape[1]) + position
        mask = (seen <= new[:, None])[None, None]
        state = {"past_key_values": cache, "position_ids": new[None], "attention_mask": mask}
        return self.model(input_ids, **state, use_cache=True, logits_to_keep=1).logits[:, 0]


def load_model(name: str, random_weights: bool) -> Any:
    """A language model or image classifier keeps its head. Of an encoder and decoder, the encoder is taken."""
    torch.manual_seed(0)  # Random weights, and the samples drawn after them, are the same each time.
    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.from_pretrained(name)
    config.use_cache = False
    architecture = (config.architectures or [""])[0]
    loader: Any = transformers.AutoModel
    if architecture.endswith(("ForCausalLM", "LMHeadModel")):
        loader = transformers.AutoModelForCausalLM
    elif architecture.endswith("ForImageClassification"):
        loader = transformers.AutoModelForImageClassification
    model = loader.from_config(config) if random_weights else loader.from_pretrained(name, config=config)
    if config.is_encoder_decoder:
        model = model.get_encoder()
    return model.float().eval()


def sample_inputs(model: Any, batch: int, tokens: int) -> Inputs:
    config = model.config
    if hasattr(config, "num_mel_bins"):
        return {"input_features": torch.randn(batch, config.num_mel_bins, 2 * config.max_source_positions)}
    if model.main_input_name == "pixel_values":
        size = getattr(config, "image_size", 224)
        height, width = (size, size) if isinstance(size, int) else size
        return {"pixel_values": torch.randn(batch, getattr(config, "num_channels", 3), height, width)}
    if model.main_input_name == "input_ids":
        ids = torch.randint(config.vocab_size, (batch, tokens))
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    sys.exit(f"cannot make a sample of the input {model.main_input_name}; text, image and mel inputs are known")


def dynamic_shapes(inputs: Inputs) -> Any:
    """Frees the batch size, and the length of a text."""
    shapes = torch.export.ShapesCollection()
    for tensor in inputs.values():
        free = [0] if tensor.is_floating_point() else [0, 1]
        shapes[tensor] = dict.fromkeys(free, torch.export.Dim.AUTO)
    return shapes


def export_whole(model: Any, args: argparse.Namespace) -> Export:
    module, inputs = FirstOutput(model), sample_inputs(model, args.batch, args.tokens)
    shapes = dynamic_shapes(inputs) if args.dynamic else None
    return Export(torch.export.export(module, (), inputs, dynamic_shapes=shapes), inputs, module(**inputs))


def export_decoder(model: Any, length: int) -> Export:
    if not model.can_generate():
        sys.exit(f"--cache needs a causal language model, and this is a {type(model).__name__}")
    longest = getattr(model.config, "max_position_embeddings", length)
    if not SHORTEST_CACHE <= length <= longest:
        sys.exit(f"--cache {length} must be between {SHORTEST_CACHE} and the model's limit of {longest}")
    ids = torch.randint(model.config.vocab_size, (1, 3))
    free = torch.export.Dim.DYNAMIC
    shapes = {"input_ids": {1: free}, "position": free}
    program = torch.export.export(Decoder(model, length), (ids, 2), dynamic_shapes=shapes)  # 0 and 1 would be fixed.
    return Export(program, {"input_ids": ids, "position": torch.tensor(0)}, model(ids).logits[:, -1])


def keyway_operators(keyway: str) -> set[str]:
    try:
        listing = subprocess.run([keyway, "ops", "--json"], check=True, stdout=subprocess.PIPE)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"cannot list Keyway's operators ({error}); give the command's path with --keyway")
    return {row["name"] for row in json.loads(listing.stdout)["operators"]}


def all_nodes(program: torch.export.ExportedProgram) -> list[torch.fx.Node]:
    modules = [module for module in program.graph_module.modules() if isinstance(module, torch.fx.GraphModule)]
    return [node for module in modules for node in module.graph.nodes]


def keyway_name(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload):
        return str(target.name())
    space = "higher_order" if isinstance(target, torch._ops.HigherOrderOperator) else "sym"
    return f"{space}::{target.__name__}"


def missing_operators(program: torch.export.ExportedProgram, known: set[str]) -> dict[str, Any]:
    called = {node.target for node in all_nodes(program) if node.op == "call_function"}
    called.discard(operator.getitem)  # Saving folds it into the node before.
    return {keyway_name(target): target for target in called if keyway_name(target) not in known}


def decompose(program: torch.export.ExportedProgram, known: set[str]) -> torch.export.ExportedProgram:
    """Leaves whole every operator that Keyway has, as it may have a fused kernel for it."""
    missing = missing_operators(program, known)
    if not missing:
        return program
    print("decomposing", *sorted(missing))
    overloads = [target for target in missing.values() if isinstance(target, torch._ops.OpOverload)]
    table = torch._decomp.get_decompositions(overloads) | torch.export.default_decompositions().materialize()
    return program.run_decompositions({op: rule for op, rule in table.items() if keyway_name(op) not in known})


def save(program: torch.export.ExportedProgram, path: Path) -> None:
    for node in all_nodes(program):
        node.meta.pop("stack_trace", None)  # It names files of this machine.
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:  # A failure must not cost an earlier export.
        torch.export.save(program, Path(scratch, path.name))
        Path(scratch, path.name).replace(path)


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("folder", type=Path, help="where to write")
    parser.add_argument("--batch", type=int, default=1, help="samples in the inputs (default: 1)")
    parser.add_argument("--tokens", type=int, default=128, help="length of a text input (default: 128)")
    parser.add_argument("--dynamic", action="store_true", help="accept other lengths, and batch sizes if --batch > 1")
    parser.add_argument("--cache", type=int, metavar="TOKENS", help="export a decoding step, with a key-value cache")
    parser.add_argument("--random-weights", action="store_true", help="read only the model's configuration")
    parser.add_argument("--keyway", default="keyway", help="the keyway command (default: the one on PATH)")
    args = parser.parse_args(argv)
    if args.cache is not None and args.batch != 1:
        parser.error("--cache decodes one text at a time, so --batch must be 1")
    return args


def main(argv: list[str]) -> None:
    args = parse_arguments(argv)
    known = keyway_operators(args.keyway)
    model = load_model(args.model, args.random_weights)
    with torch.no_grad():
        program, inputs, expected = (
            export_whole(model, args) if args.cache is None else export_decoder(model, args.cache)
        )
        program = decompose(program, known)
    if missing := missing_operators(program, known):
        sys.exit("Keyway lacks these, and PyTorch cannot decompose them: " + ", ".join(sorted(missing)))

    args.folder.mkdir(parents=True, exist_ok=True)
    save(program, args.folder / "model.pt2")
    save_file(inputs, args.folder / "inputs.safetensors")
    save_file({"output_0": expected.contiguous()}, args.folder / "expected.safetensors")
    print(f"keyway run {args.folder / 'model.pt2'} --input {args.folder / 'inputs.safetensors'}")


if __name__ == "__main__":
    main(sys.argv[1:])
