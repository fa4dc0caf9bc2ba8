import keyway.torch
import torch
import torch.distributed as dist

DEVICE = keyway.torch.device_name
dist.init_process_group("keyway")
rank, size = dist.get_rank(), dist.get_world_size()


def train(device, wrap, rows):
    torch.manual_seed(0)
    inputs, targets = torch.randn(4, 8, 5), torch.randn(4, 8, 2)
    model = wrap(torch.nn.Sequential(torch.nn.Linear(5, 7), torch.nn.Tanh(), torch.nn.Linear(7, 2)).to(device))
    for x, y in zip(inputs, targets, strict=True):
        model.zero_grad()
        torch.nn.functional.mse_loss(model(x[rows].to(device)), y[rows].to(device)).backward()
        with torch.no_grad():
            for weight in model.parameters():
                weight -= 0.1 * weight.grad
    return [weight.cpu() for weight in model.parameters()]


shared = train(DEVICE, torch.nn.parallel.DistributedDataParallel, slice(rank, None, size))
torch.testing.assert_close(shared, train("cpu", lambda model: model, slice(None)))

gathered = torch.empty(size, device=DEVICE)
dist.all_gather_into_tensor(gathered, torch.tensor([float(rank)], device=DEVICE))
assert gathered.tolist() == list(range(size))
share = torch.empty(1, device=DEVICE)
dist.reduce_scatter_tensor(share, gathered)
assert share.item() == rank * size
dist.reduce(share, dst=0, op=dist.ReduceOp.MAX)
assert rank != 0 or share.item() == (size - 1) * size
dist.barrier()
dist.destroy_process_group()
