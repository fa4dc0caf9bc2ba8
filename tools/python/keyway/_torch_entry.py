"""The `torch.backends` entry point of vendors' wheels.

It lies outside keyway.torch, whose own `import torch` may be what calls it.
"""

import importlib


def load() -> None:
    importlib.import_module("keyway.torch")
