import atexit

import keyway.torch
import pytest
import torch
import torch.distributed as dist

assert keyway.torch.device_name == "keyway"
assert keyway.torch.devices() == ["acme:0", "duo:0", "duo:1"]

on_acme = torch.tensor([1.0, 2.0]).to("keyway:0")
x = on_acme.to("keyway:2")
assert (x + x).tolist() == [2, 4] and (x + x).device.index == 2
with torch.keyway.device(1):
    assert torch.ones(1, device="keyway").device.index == 1
with pytest.raises(RuntimeError, match="acme:0.*duo:1|duo:1.*acme:0"):
    on_acme + x
with pytest.raises(NotImplementedError, match="fallback = error"):
    on_acme.lgamma()

# Each of vendor.c's kernels triples.
for function in torch.ops.duo.triple, torch.digamma, torch.nn.functional.relu6:
    assert function(x).tolist() == [3, 6], function
tracked = x.clone().requires_grad_()
assert torch.autograd.grad(torch.nn.functional.relu6(tracked).sum(), tracked)[0].tolist() == [1, 1]
with pytest.raises(RuntimeError, match="duo::triple"):
    torch.ops.duo.triple(tracked).sum().backward()

# A vendor may keep a packed copy of a weight until its version moves.
weight = torch.ones(2, device="keyway:2")
for write in (
    lambda: weight.data.mul_(2),
    lambda: weight.copy_(torch.ones(2)),
    lambda: weight[0].fill_(3),
    lambda: torch._compute_linear_combination(x, x.expand(2, 2), out=weight),
    lambda: torch._foreach_add_([weight], 1),
    lambda: torch.nn.functional.batch_norm(torch.ones(3, 2, device=x.device), weight, x.clone(), training=True),
):
    before = torch.ops.duo.version(weight)
    write()
    assert torch.ops.duo.version(weight) > before

dist.init_process_group("keyway", store=dist.HashStore(), rank=0, world_size=1)
dist.all_reduce(x)
dist.all_reduce(on_acme)
assert (x.tolist(), on_acme.tolist()) == ([3, 6], [1, 2])
dist.destroy_process_group()

atexit.register(x.add, 1)
