"""What PyTorch's users expect of a device beside its operators."""

import json
import pickle

import keyway.torch
import pytest
import torch
from torch.testing import assert_close

DEVICE = keyway.torch.device_name


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.sum(3),
        lambda x: x[torch.tensor([7], device=x.device)],
        lambda x: x.gather(0, torch.tensor([[7]], device=x.device)),
        lambda x: torch.linalg.cholesky(-x),
        lambda x: x.max(0, out=(x.new_empty(0), x.new_empty(0))),
        lambda x: torch.cat([x, x[0]]),
    ],
)
def test_an_error_has_the_type_of_the_cpus(call):
    with pytest.raises(Exception) as on_cpu:  # noqa: B017
        call(torch.ones(2, 2))
    with pytest.raises(on_cpu.type) as on_device:
        call(torch.ones(2, 2, device=DEVICE))
    assert on_device.type is on_cpu.type


def test_running_out_of_memory_is_named_and_counted():
    torch.accelerator.reset_accumulated_memory_stats()
    with pytest.raises(torch.OutOfMemoryError, match=f"{DEVICE} out of memory."):
        torch.empty(1 << 50, device=DEVICE)
    assert torch.accelerator.memory_stats()["num_ooms"] == 1


def test_memory_information_follows_allocations():
    module = torch.get_device_module(DEVICE)
    module.empty_cache()
    free, total = module.mem_get_info()
    held = torch.empty(1 << 22, dtype=torch.uint8, device=DEVICE)
    assert module.mem_get_info() == (free - held.nbytes, total) and module.get_device_properties().total_memory == total
    assert module.is_bf16_supported() and module.default_stream() == module.current_stream()


def test_storages_that_borrow_memory():
    x = torch.arange(6.0, device=DEVICE)
    assert pickle.loads(pickle.dumps(x[2:])).tolist() == [2, 3, 4, 5]
    middle = x.new_empty(0).set_(x.untyped_storage()[4:20][4:12])
    assert middle.mul_(10).tolist() == [20, 30]
    torch.from_dlpack(torch.utils.dlpack.to_dlpack(x[4:])).neg_()
    assert x.tolist() == [0, 1, 20, 30, -4, -5]
    copy = x[1::2]._lazy_clone()
    x.zero_()
    assert copy.tolist() == [1, 30, -5] and copy.stride() == (2,)


def test_a_lazy_clone_is_copied_at_the_first_write():
    mean = torch.zeros(2, device=DEVICE)
    copy = mean._lazy_clone()
    assert (copy + 1).tolist() == [1, 1] and torch._C._is_cow_tensor(copy)
    torch.nn.functional.batch_norm(torch.ones(3, 2, device=DEVICE), mean, mean + 1, training=True, momentum=1)
    assert (mean.tolist(), copy.tolist(), copy.add_(2).resize_(3)[:2].tolist()) == ([1, 1], [0, 0], [2, 2])


def test_numbers_past_int64():
    assert torch.empty((), dtype=torch.uint64, device=DEVICE).fill_(2**64 - 2).item() == 2**64 - 2


def test_deterministic_mode_fills_new_memory():
    torch.use_deterministic_algorithms(True)
    try:
        assert torch.empty(3, device=DEVICE).isnan().all()
        assert torch.ones(1, dtype=torch.uint8, device=DEVICE).resize_(3).tolist() == [1, 255, 255]
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("optimizer", [torch.optim.SparseAdam, torch.optim.SGD, torch.optim.Adagrad])
def test_sparse_gradients(optimizer):
    def train(device):
        torch.manual_seed(0)
        table = torch.nn.Embedding(6, 2, sparse=True).to(device)
        stepper = optimizer(table.parameters(), 0.1)
        for _ in range(2):
            table(torch.tensor([1, 4, 1], device=device)).square().sum().backward()
            stepper.step()
        assert table.weight.grad.is_sparse and table.weight.grad.device == table.weight.device
        return table.weight.cpu()

    assert_close(train(DEVICE), train("cpu"))


def test_gradient_of_a_sparse_product_that_takes_the_greatest():
    sparse = torch.tensor([[1.0, 2.0], [0.0, 3.0]]).to_sparse_csr().to(DEVICE)
    dense = torch.tensor([[5.0, 1.0], [1.0, 1.0]], device=DEVICE, requires_grad=True)
    torch.sparse.mm(sparse, dense, "amax").sum().backward()
    assert dense.grad.tolist() == [[1, 0], [3, 5]]


def test_the_profiler_has_device_time_and_memory(tmp_path):
    kinds = torch.profiler.ProfilerActivity
    x = torch.ones(200, 200, device=DEVICE)
    with torch.profiler.profile(activities=[kinds.CPU, kinds.PrivateUse1], profile_memory=True) as profile:
        x @ x
    product = next(event for event in profile.events() if event.name == "aten::mm" and event.cpu_time_total)
    assert 0 < product.device_time_total <= product.cpu_time_total and product.device_memory_usage == x.nbytes
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]


def test_plain_compile_is_keyways_only_on_its_devices(monkeypatch):
    seen = []
    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", lambda module, *_, **__: seen.append(module) or module)
    for device, n_seen in (DEVICE, 0), ("cpu", 1):
        assert torch.compile(lambda x: x.relu() + 1)(torch.ones(1, device=device)).item() == 2
        assert len(seen) == n_seen
