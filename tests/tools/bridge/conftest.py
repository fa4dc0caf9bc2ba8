"""The bridge's tests need PyTorch, and a device called acme as `keyway new-backend acme` writes it. See ./run."""

import pytest


@pytest.fixture(autouse=True)
def fresh_report():
    import keyway.torch

    keyway.torch.reset_report()
