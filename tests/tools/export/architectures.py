"""Small models with random weights, one for each architecture of transformers and timm and for some of diffusers."""

import inspect

import torch

# PyPI's torchvision, which timm imports, loads beside conda-forge's PyTorch only so.
for op in ("nms", "qnms"):
    torch.library.define(f"torchvision::{op}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")

import diffusers  # noqa: E402
import timm  # noqa: E402
import transformers  # noqa: E402
from shrinking import shrink  # noqa: E402
from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES  # noqa: E402

MOST_PARAMETERS = 30e6


def inputs_for(model):
    config, taken = model.config, inspect.signature(model.forward).parameters
    vision = getattr(config, "vision_config", config)
    side = getattr(vision, "image_size", 64)
    inputs = {
        "input_ids": torch.randint(3, 99, [2, 12]),
        "attention_mask": (torch.arange(12) < torch.tensor([[12], [9]])).long(),
        "decoder_input_ids": torch.randint(3, 99, [2, 5]),
        "pixel_values": torch.randn(
            2, getattr(vision, "num_channels", 3), *(side if isinstance(side, list) else [side] * 2)
        ),
        "input_values": torch.randn(2, 4000),
    }
    wanted = {model.main_input_name} if isinstance(model.main_input_name, str) else set(model.main_input_name)
    wanted |= {"attention_mask"} if "input_ids" in wanted else set()
    wanted |= {"decoder_input_ids"} if config.is_encoder_decoder else set()
    wanted |= {"pixel_values"} if hasattr(model, "logit_scale") else set()
    flags = {"use_cache": False} if "use_cache" in taken else {}
    return {name: inputs[name] for name in inputs if name in wanted and name in taken}, flags


def small(build):
    with torch.device("meta"):
        n_parameters = sum(p.numel() for p in build().parameters())
    if n_parameters > MOST_PARAMETERS:
        raise ValueError("it is too large")
    return build().eval()


def of_transformers(kind):
    config = shrink(transformers.AutoConfig.for_model(kind))
    model = small(lambda: transformers.AutoModel.from_config(config))
    return model, *inputs_for(model)


def of_timm(family):
    """The first of the family that is small enough, by names that say so if there are any."""
    words = ("atto", "femto", "pico", "nano", "xxs", "tiny", "_ti", "xs", "small", "b0", "18")
    names = sorted(timm.list_models(module=family), key=lambda name: [word not in name for word in words])
    model = small(lambda: timm.create_model(names[0]))
    name = next(iter(inspect.signature(model.forward).parameters))
    return model, {name: torch.randn(1, *model.default_cfg["input_size"])}, {}


BLOCKS = {"block_out_channels": (32, 32), "layers_per_block": 1}
CODERS = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2, **BLOCKS}
HEADS = {"num_attention_heads": 2, "attention_head_dim": 16, "num_layers": 1}
STEP, IMAGE, LATENT, TEXT = {"timestep": [1]}, [1, 3, 16, 16], [1, 4, 8, 8], {"encoder_hidden_states": [1, 6, 32]}
DIFFUSERS = {
    "AutoencoderKL": (CODERS, {"sample": IMAGE}),
    "AutoencoderTiny": ({}, {"sample": IMAGE}),
    "VQModel": (CODERS, {"sample": IMAGE}),
    "UNet2DModel": (
        {
            "down_block_types": ["DownBlock2D", "AttnDownBlock2D"],
            "up_block_types": ["AttnUpBlock2D", "UpBlock2D"],
            **BLOCKS,
        },
        {"sample": IMAGE, **STEP},
    ),
    "UNet2DConditionModel": (
        {
            "down_block_types": ["CrossAttnDownBlock2D", "DownBlock2D"],
            "up_block_types": ["UpBlock2D", "CrossAttnUpBlock2D"],
            "cross_attention_dim": 32,
            **BLOCKS,
        },
        {"sample": LATENT, **STEP, **TEXT},
    ),
    "UNet3DConditionModel": (
        {
            "down_block_types": ["CrossAttnDownBlock3D", "DownBlock3D"],
            "up_block_types": ["UpBlock3D", "CrossAttnUpBlock3D"],
            "cross_attention_dim": 32,
            "attention_head_dim": 8,
            **BLOCKS,
        },
        {"sample": [1, 4, 2, 8, 8], **STEP, **TEXT},
    ),
    "PixArtTransformer2DModel": (
        {"sample_size": 8, "cross_attention_dim": 32, "use_additional_conditions": False, **HEADS},
        {"hidden_states": LATENT, **STEP, **TEXT},
    ),
    "SD3Transformer2DModel": (
        {
            "sample_size": 8,
            "in_channels": 4,
            "joint_attention_dim": 32,
            "caption_projection_dim": 32,
            "pooled_projection_dim": 8,
            **HEADS,
        },
        {"hidden_states": LATENT, "pooled_projections": [1, 8], **STEP, **TEXT},
    ),
    "FluxTransformer2DModel": (
        {
            "in_channels": 4,
            "num_single_layers": 1,
            "joint_attention_dim": 32,
            "pooled_projection_dim": 8,
            "axes_dims_rope": (4, 6, 6),
            **HEADS,
        },
        {
            "hidden_states": [1, 16, 4],
            "pooled_projections": [1, 8],
            "img_ids": [16, 3],
            "txt_ids": [6, 3],
            **STEP,
            **TEXT,
        },
    ),
    "WanTransformer3DModel": (
        {"in_channels": 4, "out_channels": 4, "text_dim": 32, "ffn_dim": 32, **HEADS},
        {"hidden_states": [1, 4, 2, 8, 8], **STEP, **TEXT},
    ),
}


def of_diffusers(name):
    settings, sizes = DIFFUSERS[name]
    return getattr(diffusers, name)(**settings).eval(), {key: torch.rand(size) for key, size in sizes.items()}, {}


def all_names():
    kinds = {"diffusers": DIFFUSERS, "timm": timm.list_modules(), "transformers": MODEL_MAPPING_NAMES}
    return [f"{library}.{name}" for library, names in kinds.items() for name in names]


def build(name):
    """The model, its tensor inputs by name, and its other arguments."""
    library, _, kind = name.partition(".")
    torch.manual_seed(0)
    model, *rest = {"diffusers": of_diffusers, "timm": of_timm, "transformers": of_transformers}[library](kind)
    for name, weight in model.named_parameters():
        if "gate" in name and weight.dim() == 2 and not weight.any():  # Such a router ties on every expert.
            weight.detach().normal_()
    return model, *rest
