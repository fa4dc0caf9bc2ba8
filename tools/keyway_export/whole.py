"""Loads a model, and exports it as one call."""

import inspect
import re
import sys
from typing import Any, NamedTuple

import torch
import transformers

from . import CannotExport

Inputs = dict[str, torch.Tensor]

PRETRAINING_HEAD = re.compile("ForMaskedLM|ForPreTraining|ForMaskedImageModeling")
BY_PRODUCT = re.compile(
    "hidden_state|attention|past_key|cache|mems|state$|pooler_output|loss|extract_features|_model_output"
)


class Export(NamedTuple):
    programs: dict[str, torch.export.ExportedProgram]
    inputs: Inputs
    expected: list[torch.Tensor]
    settings: dict[str, Any]  # For keyway.json.


class Results(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """Returns what the model is for, such as its logits, or else its last hidden state. Several results are a dict."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, **inputs: torch.Tensor) -> Any:
        given = self.model(**inputs)
        kept = {key: t for key, t in given.items() if isinstance(t, torch.Tensor) and not BY_PRODUCT.search(key)}
        return kept if len(kept) > 1 else next(iter(kept.values()), given[0])


def class_of(config: Any, keeps_head: bool, decodes: bool) -> Any:
    name = (config.architectures or [""])[0]
    if PRETRAINING_HEAD.search(name) and not keeps_head:
        print(f"note: the head of {name} is left out, as it was for pretraining; --head keeps it", file=sys.stderr)
        return transformers.AutoModel
    if own := getattr(transformers, name or "?", None):
        return own
    if decodes:
        return transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    if name.endswith(("ForCausalLM", "LMHeadModel")):
        return transformers.AutoModelForCausalLM
    has_classes = hasattr(config, "pretrained_cfg") and config.num_labels > 0  # As timm's models have it.
    if name and not has_classes:
        print(f"note: transformers has no {name}, so any head that it has is left out", file=sys.stderr)
    return transformers.AutoModelForImageClassification if has_classes else transformers.AutoModel


def load_model(name: str, random_weights: bool, keeps_head: bool = False, decodes: bool = False) -> Any:
    torch.manual_seed(0)  # Random weights, and the samples drawn after them, are the same each time.
    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.from_pretrained(name)
    config.use_cache = False
    loader = class_of(config, keeps_head, decodes)
    model = (
        getattr(loader, "from_config", loader)(config)
        if random_weights
        else loader.from_pretrained(name, config=config)
    )
    if config.is_encoder_decoder and not decodes and "decoder_input_ids" in inspect.signature(model.forward).parameters:
        if not model.can_generate() and model.base_model is not model:
            return model.float().eval()
        print("note: this is only the encoder; --cache exports the decoder too", file=sys.stderr)
        model = model.get_encoder()
    return model.float().eval()


def picture_sizes(config: Any) -> tuple[int, ...]:
    if own := getattr(config, "pretrained_cfg", {}).get("input_size"):
        return tuple(own)
    config = getattr(config, "vision_config", None) or getattr(config, "encoder", None) or config
    size = getattr(config, "image_size", 224)
    return getattr(config, "num_channels", 3), *((size, size) if isinstance(size, int) else size)


def sample_inputs(model: Any, batch: int, tokens: int) -> Inputs:
    config, main = model.config, model.main_input_name
    if hasattr(config, "num_mel_bins") and hasattr(config, "max_source_positions"):
        return {"input_features": torch.randn(batch, config.num_mel_bins, 2 * config.max_source_positions)}
    if main == "input_values":
        return {"input_values": torch.randn(batch, 16000)}
    if main not in ("input_ids", "pixel_values"):
        raise CannotExport(f"cannot make a sample of the input {main}; text, image and sound inputs are known")
    inputs, takes_both = {}, hasattr(config, "vision_config") and not model.can_generate()
    if main == "input_ids" or takes_both:
        text = config.get_text_config()
        tokens = min(tokens, getattr(text, "max_position_embeddings", None) or tokens) if takes_both else tokens
        ids = torch.randint(text.vocab_size, (batch, tokens))
        if config.is_encoder_decoder and isinstance(config.eos_token_id, int):  # A classifier reads its place.
            ids = torch.cat(
                [
                    ids[:, 1:].masked_fill(ids[:, 1:] == config.eos_token_id, 0),
                    torch.full((batch, 1), config.eos_token_id),
                ],
                1,
            )
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    if main == "pixel_values" or takes_both:
        inputs["pixel_values"] = torch.randn(batch, *picture_sizes(config))
    return inputs


def dynamic_shapes(inputs: Inputs) -> Any:
    """Frees the batch size, and the length of a text or a sound."""
    shapes = torch.export.ShapesCollection()
    for tensor in inputs.values():
        shapes[tensor] = dict.fromkeys([0, 1] if tensor.dim() == 2 else [0], torch.export.Dim.AUTO)
    return shapes


def export_whole(model: Any, batch: int, tokens: int, is_dynamic: bool) -> Export:
    module, inputs = Results(model), sample_inputs(model, batch, tokens)
    traced = {
        name: torch.cat([t, t]) if is_dynamic and batch == 1 else t for name, t in inputs.items()
    }  # A size of 1 would be fixed.
    program = torch.export.export(module, (), traced, dynamic_shapes=dynamic_shapes(traced) if is_dynamic else None)
    first = next(node for node in program.graph.nodes if node.name == program.graph_signature.user_inputs[0]).meta[
        "val"
    ]
    if isinstance(first.shape[0], int) and first.shape[0] != batch:  # The model has fixed it.
        program = torch.export.export(module, (), inputs, dynamic_shapes=dynamic_shapes(inputs))
    expected = module(**inputs)
    settings = {"any_batch": not isinstance(first.shape[0], int)}
    return Export(
        {"model": program}, inputs, list(expected.values()) if isinstance(expected, dict) else [expected], settings
    )
