"""Runs ordinary Hugging Face code on the CPU and on a Keyway device, through the bridge, and compares the results."""

import copy
import sys
from collections.abc import Callable
from typing import Any

import keyway.torch
import torch
from transformers import AutoModelForCausalLM, AutoModelForImageClassification, AutoTokenizer

PROMPT = "The quickest way to bring up a new device is"
STEPS = 3


def prompt(device: str) -> Any:
    return AutoTokenizer.from_pretrained("distilbert/distilgpt2")(PROMPT, return_tensors="pt").to(device)


def generate(model: Any, device: str) -> Any:
    return model.generate(**prompt(device), max_new_tokens=12, do_sample=False, pad_token_id=model.config.eos_token_id)


def train(model: Any, device: str) -> Any:
    """The model stays in eval mode, as each device draws its own dropout masks."""
    batch = prompt(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    losses = []
    for _ in range(STEPS):
        loss = model(**batch, labels=batch["input_ids"]).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    return torch.stack(losses)


def classify(model: Any, device: str) -> Any:
    image = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        return model(image.to(device)).logits


def agrees(job: Callable[[Any, str], Any], model: Any) -> bool:
    device = keyway.torch.device_name
    want = job(copy.deepcopy(model), "cpu")
    keyway.torch.reset_report()
    got = job(copy.deepcopy(model).to(device), device).cpu()
    is_close = got.shape == want.shape and torch.allclose(got.double(), want.double(), rtol=1e-5, atol=1e-4)
    report = keyway.torch.report()
    print(f"{job.__name__}: {'same' if is_close else 'DIFFERENT'}, largest difference {(got - want).abs().max():.2g}")
    print(f"  {report.served} calls served by Keyway, {sum(report.keyway_cpu.values())} of them on its CPU kernels")
    print(f"  on PyTorch's CPU kernels: {report.pytorch_cpu or 'none'}", flush=True)
    return bool(is_close)


if __name__ == "__main__":
    print(f"PyTorch {torch.__version__} on {keyway.torch.devices()[0]}")
    gpt2 = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    resnet = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    sys.exit(not all([agrees(generate, gpt2), agrees(classify, resnet), agrees(train, gpt2)]))
