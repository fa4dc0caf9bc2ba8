"""Full-size networks of transformers, timm and diffusers, built from their sizes with random weights."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import torch
import transformers

Inputs = dict[str, torch.Tensor]

# PyPI's torchvision, which timm imports and transformers then does too, loads beside conda-forge's PyTorch only so.
for op in ("nms", "qnms"):
    torch.library.define(f"torchvision::{op}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")


@dataclass(frozen=True)
class Network:
    build: Callable[[], Any]
    inputs: Callable[[], Inputs]


class Result(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """Returns one plain tensor: the model's result, or the first of several."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, **inputs: torch.Tensor) -> Any:
        result = self.model(**inputs)
        return result if isinstance(result, torch.Tensor) else result[0]


def floats(name: str, *sizes: int) -> Callable[[], Inputs]:
    return lambda: {name: torch.randn(sizes)}


def picture(side: int, name: str = "pixel_values") -> Callable[[], Inputs]:
    return floats(name, 1, 3, side, side)


def text(tokens: int) -> Callable[[], Inputs]:
    return lambda: {
        "input_ids": torch.randint(5, 1000, (1, tokens)),
        "attention_mask": torch.ones(1, tokens, dtype=torch.int64),
    }


def hugging_face(model: str, inputs: Callable[[], Inputs], **sizes: Any) -> Network:
    def build() -> Any:
        kind = getattr(transformers, model)
        config = kind.config_class(**sizes)
        config.use_cache = False
        return Result(kind(config))

    return Network(build, inputs)


def timm(model: str, side: int = 224) -> Network:
    return Network(lambda: Result(import_module("timm").create_model(model)), picture(side, "x"))


def diffusers(model: str, inputs: Callable[[], Inputs], part: str = "", **sizes: Any) -> Network:
    return Network(lambda: Result(getattr(import_module("diffusers"), model)(**sizes).get_submodule(part)), inputs)


def noisy(side: int) -> Callable[[], Inputs]:
    return lambda: {"sample": torch.randn(1, 3, side, side), "timestep": torch.tensor([500])}


IMAGENET = {"num_labels": 1000}
EFFICIENTNET_B0 = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "image_size": 224, "hidden_dim": 1280}
SMOLLM2 = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30, "vocab_size": 49152}
DEBERTA_V3_BASE = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "relative_attention": True,
    "position_buckets": 256,
    "pos_att_type": ["p2c", "c2p"],
    "share_att_key": True,
}
RWKV_169M = {"hidden_size": 768, "num_hidden_layers": 12}
YOLOS_TINY = {"hidden_size": 192, "num_attention_heads": 3, "intermediate_size": 768}
DDPM_CIFAR: dict[str, Any] = {
    "block_out_channels": (128, 256, 256, 256),
    "down_block_types": ("DownBlock2D", "AttnDownBlock2D", "DownBlock2D", "DownBlock2D"),
    "up_block_types": ("UpBlock2D", "UpBlock2D", "AttnUpBlock2D", "UpBlock2D"),
    "attention_head_dim": None,
}
STABLE_DIFFUSION_VAE = {
    "block_out_channels": (128, 256, 512, 512),
    "down_block_types": ("DownEncoderBlock2D",) * 4,
    "up_block_types": ("UpDecoderBlock2D",) * 4,
    "layers_per_block": 2,
}

# Those whose profiles were read while the compiler was written.
STUDIED = {
    "mobilenet_v2": hugging_face("MobileNetV2ForImageClassification", picture(224), **IMAGENET),
    "mobilenet_v3": timm("mobilenetv3_large_100"),
    "efficientnet_b0": hugging_face("EfficientNetForImageClassification", picture(224), **EFFICIENTNET_B0, **IMAGENET),
    "regnet_y_1.6": timm("regnety_016"),
    "resnet18": timm("resnet18"),
    "densenet121": timm("densenet121"),
    "inception_v3": timm("inception_v3", 299),
    "convnext_tiny": hugging_face("ConvNextForImageClassification", picture(224), **IMAGENET),
    "mobilevit_small": hugging_face("MobileViTForImageClassification", picture(256), **IMAGENET),
    "swin_tiny": hugging_face("SwinForImageClassification", picture(224), **IMAGENET, attn_implementation="eager"),
    "segformer_b0": hugging_face("SegformerForSemanticSegmentation", picture(512), num_labels=150),
    "detr_resnet50": hugging_face("DetrForObjectDetection", picture(480), num_labels=91),
    "roberta_base": hugging_face("RobertaModel", text(128)),
    "t5_small_encoder": hugging_face("T5EncoderModel", text(128)),
    "smollm2_135m": hugging_face("LlamaModel", text(128), **SMOLLM2, num_attention_heads=9, num_key_value_heads=3),
    "wav2vec2_base": hugging_face("Wav2Vec2Model", floats("input_values", 1, 48000)),
    "hifigan": hugging_face("SpeechT5HifiGan", floats("spectrogram", 1, 64, 80)),
    "sequencer_lstm": timm("sequencer2d_s"),
    "ddpm_unet": diffusers("UNet2DModel", noisy(32), **DDPM_CIFAR),
    "vae_decoder": diffusers("AutoencoderKL", floats("sample", 1, 4, 16, 16), "decoder", **STABLE_DIFFUSION_VAE),
}

# Those that were first run when it was finished.
UNSEEN = {
    "ghostnet": timm("ghostnet_100"),
    "efficientnet_v2_s": timm("tf_efficientnetv2_s", 300),
    "resnext50": timm("resnext50_32x4d"),
    "coatnet_0": timm("coatnet_0_rw_224"),
    "hrnet_w18_small": timm("hrnet_w18_small_v2"),
    "deberta_base": hugging_face("DebertaV2Model", text(128), **DEBERTA_V3_BASE),
    "depth_anything_small": hugging_face("DepthAnythingForDepthEstimation", picture(266)),
    "yolos_tiny": hugging_face("YolosForObjectDetection", picture(416), **YOLOS_TINY),
    "tiny_vae_decoder": diffusers("AutoencoderTiny", floats("x", 1, 4, 32, 32), "decoder"),
    "rwkv_169m": hugging_face("RwkvModel", lambda: {"input_ids": text(32)()["input_ids"]}, **RWKV_169M),
}

NETWORKS = STUDIED | UNSEEN


def like_trained(module: torch.nn.Module, inputs: Inputs) -> None:
    """A fresh network's scales are often zero and its statistics trivial, so that its activations vanish. That would
    hide wrong results, and subnormal numbers would slow every side."""
    norms = [each for each in module.modules() if isinstance(each, torch.nn.modules.batchnorm._BatchNorm)]
    for name, parameter in module.named_parameters():
        if parameter.dim() == 1:
            parameter.uniform_(*((-0.1, 0.1) if "bias" in name else (0.4, 0.8)))
    for each in module.modules():
        if isinstance(each, torch.nn.modules.conv._ConvNd | torch.nn.Linear):
            each.reset_parameters()
    for norm in norms:
        norm.train().momentum = 1.0
    if norms:
        module(
            **{
                name: torch.cat([torch.randn_like(t) * scale for scale in (0.25, 0.5, 1, 2, 4)])
                for name, t in inputs.items()
            }
        )
    module.eval()


def build(name: str) -> tuple[torch.nn.Module, Inputs]:
    """The same weights and inputs each time."""
    torch.manual_seed(0)
    module, inputs = NETWORKS[name].build().eval(), NETWORKS[name].inputs()
    like_trained(module.requires_grad_(False), inputs)
    return module, inputs
