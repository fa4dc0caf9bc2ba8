import atexit
import json
import sys
import warnings
from pathlib import Path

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

# The derivative of duo::scale is said to be 7, and each result of attention is filled with the number of results.
assert torch.ops.duo.scale(x.to("meta")).shape == x.shape
for function in torch.ops.duo.scale, torch.compile(lambda t, by: torch.ops.duo.scale(t, by=by), fullgraph=True):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "this graph runs call by call")
        scaled = function(tracked, by=4.0)
        assert scaled.tolist() == [4, 8]
        assert torch.autograd.grad(scaled.add_(1).sum(), tracked)[0].tolist() == [7, 7]
query = torch.ones(1, 1, 2, 4, device=x.device, requires_grad=True)
attended = torch.nn.functional.scaled_dot_product_attention(query, query.detach(), query.detach())
assert attended.eq(2).all() and torch.autograd.grad(attended.sum(), query)[0].eq(3).all()

case = Path(sys.argv[1])
with (
    torch.keyway.device(2),
    pytest.raises(RuntimeError, match=r"duo:1 differs.*\n.*digamma"),
    keyway.torch.compare(case),
):
    (x + 1).digamma()
assert json.loads(case.read_text())["inputs"][0]["shape"] == [1]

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
