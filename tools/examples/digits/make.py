#!/usr/bin/env python3
"""Trains the digits model, and writes it and its data beside this script. Needs torch, scikit-learn and safetensors."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from sklearn.datasets import load_digits

FOLDER = Path(__file__).parent
HELD_OUT = 297
BLACKEST = 16


class Digits(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """Takes uint8 images of 8 by 8 pixels. Returns a score for each of the ten digits, and the likeliest digit."""

    def __init__(self) -> None:
        super().__init__()
        self.hidden = torch.nn.Linear(64, 32)
        self.scores = torch.nn.Linear(32, 10)

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        pixels = images.flatten(1) / BLACKEST
        scores = self.scores(self.hidden(pixels).relu())
        return scores, scores.argmax(1)


def train(images: torch.Tensor, labels: torch.Tensor) -> Digits:
    model = Digits()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, weight_decay=0.1)
    for _ in range(400):
        optimizer.zero_grad()
        torch.autograd.backward(torch.nn.functional.cross_entropy(model(images)[0], labels))
        optimizer.step()
    model.eval()
    return model


def export(model: Digits, sample: torch.Tensor) -> None:
    program = torch.export.export(model, (sample,), dynamic_shapes=({0: torch.export.Dim("batch")},))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It names files of this machine.
    torch.export.save(program, FOLDER / "model.pt2")


def main() -> None:
    torch.manual_seed(0)
    data = load_digits()
    order = torch.randperm(len(data.target))
    images = torch.tensor(data.images, dtype=torch.uint8)[order]
    labels = torch.tensor(data.target, dtype=torch.int64)[order]
    test = {"images": images[:HELD_OUT], "labels": labels[:HELD_OUT]}
    training = {"images": images[HELD_OUT:], "labels": labels[HELD_OUT:]}
    samples = torch.stack([test["images"][test["labels"] == digit][0] for digit in range(10)])

    model = train(training["images"], training["labels"])
    export(model, samples)
    save_file(training, FOLDER / "train.safetensors")
    save_file(test, FOLDER / "test.safetensors")
    save_file({"images": samples}, FOLDER / "samples.safetensors")
    right = int((model(test["images"])[1] == test["labels"]).sum())
    print(f"{right} of {HELD_OUT} held-out digits are read correctly; the samples as {model(samples)[1].tolist()}")


if __name__ == "__main__":
    main()
