"""One of two ranks. The second is killed after a few steps, which the first must hear of."""

import datetime
import os
import signal

import keyway.torch
import pytest
import torch
import torch.distributed as dist

DEVICE = keyway.torch.device_name
dist.init_process_group("keyway", timeout=datetime.timedelta(seconds=60))
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False).to(DEVICE))
x = torch.tensor([2.0 * dist.get_rank()], device=DEVICE)
for step in range(1, 4):
    model(x).backward()
    assert model.module.weight.grad.item() == step
if dist.get_rank() == 1:
    os.kill(os.getpid(), signal.SIGKILL)
with pytest.raises(RuntimeError, match="Connection (closed|reset)"):
    model(x).backward()
