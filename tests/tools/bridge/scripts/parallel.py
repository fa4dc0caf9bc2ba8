import os
import sys

import keyway.torch
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.checkpoint as checkpoint
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.testing import assert_close

DEVICE = keyway.torch.device_name
if DEVICE == "relay":  # Under mpirun.
    rank, size = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
    dist.init_process_group("keyway", f"file://{sys.argv[1]}/store", rank=rank, world_size=size)
else:
    dist.init_process_group("keyway")
rank, size = dist.get_rank(), dist.get_world_size()


def network(device):
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(5, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2)).to(device)


def weights(model):
    return [(weight.full_tensor() if hasattr(weight, "full_tensor") else weight).cpu() for weight in model.parameters()]


def train(model, device, rows=slice(None)):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    torch.manual_seed(1)
    for x, y in zip(torch.randn(4, 8, 5), torch.randn(4, 8, 2), strict=True):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(x[rows].to(device)), y[rows].to(device)).backward()
        optimizer.step()
    return weights(model)


alone, own_rows = train(network("cpu"), "cpu"), slice(rank, None, size)
mesh = dist.device_mesh.init_device_mesh(DEVICE, (size,))
assert_close(train(torch.nn.parallel.DistributedDataParallel(network(DEVICE)), DEVICE, own_rows), alone)
sharded = fully_shard(network(DEVICE), mesh=mesh)
assert_close(train(sharded, DEVICE, own_rows), alone)
assert_close(
    train(parallelize_module(network(DEVICE), mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()}), DEVICE), alone
)

checkpoint.save(sharded.state_dict(), checkpoint_id=sys.argv[1])
restored = network(DEVICE)
checkpoint.load(restored.state_dict(), checkpoint_id=sys.argv[1])
assert_close(weights(restored), alone)

pair, _ = dist.new_subgroups(2)
whole, x, y = network("cpu"), torch.randn(4, 5), torch.randn(4, 2)
torch.nn.functional.mse_loss(whole(x), y).backward()
own_layers = slice(2) if rank % 2 == 0 else slice(2, None)
part = network(DEVICE)[own_layers]
schedule = ScheduleGPipe(PipelineStage(part, rank % 2, 2, torch.device(DEVICE, 0), group=pair), 2, torch.nn.MSELoss())
schedule.step(x.to(DEVICE)) if rank % 2 == 0 else schedule.step(target=y.to(DEVICE))
assert_close(
    [weight.grad.cpu() for weight in part.parameters()], [weight.grad for weight in whole[own_layers].parameters()]
)

for device in DEVICE, "cpu":
    own = torch.tensor([float(rank)], device=device)
    parts = [torch.empty_like(own) for _ in range(size)]
    dist.gather(own, parts if rank == 1 else None, dst=1)
    dist.scatter(own, parts[::-1] if rank == 1 else None, src=1)
    assert own.item() == size - 1 - rank
    dist.all_to_all(parts, [own + 10 * other for other in range(size)])
    assert torch.cat(parts).tolist() == [size - 1 - other + 10 * rank for other in range(size)]
    assert [t.item() for t in functional.all_reduce_coalesced([own, own * 0 + 1], "max", mesh)] == [size - 1, 1]

# A call returns before the other ranks have joined it.
total = torch.ones(1, device=DEVICE)
if rank > 0:
    dist.recv(torch.empty(1), 0)
work = dist.all_reduce(total, async_op=True)
for other in range(1, size) if rank == 0 else ():
    assert other > 1 or DEVICE == "relay" or not work.is_completed()
    dist.send(torch.empty(1), other)
assert work.get_future().wait()[0].item() == size

gathered = torch.empty(size, device=DEVICE)
dist.all_gather_into_tensor(gathered, torch.tensor([float(rank)], device=DEVICE))
assert gathered.tolist() == list(range(size))
share = torch.empty(1, device=DEVICE)
dist.reduce_scatter_tensor(share, gathered)
assert share.item() == rank * size
dist.reduce(share, dst=0, op=dist.ReduceOp.MAX)
assert rank != 0 or share.item() == (size - 1) * size
ring = [dist.P2POp(dist.isend, share, (rank + 1) % size), dist.P2POp(dist.irecv, total, (rank - 1) % size)]
share.fill_(rank)
for work in dist.batch_isend_irecv(ring):
    work.wait()
assert total.item() == (rank - 1) % size
assert DEVICE != "relay" or torch.ops.relay.count(total) > 50
dist.barrier()
dist.destroy_process_group()
