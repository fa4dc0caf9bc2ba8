import ctypes

import keyway.torch
import torch

assert keyway.torch.devices() == ["lazy:0"]


def counts(service):
    library = ctypes.CDLL("libkeyway.so.1")
    library.kw_scope_new.restype = ctypes.c_void_p
    library.kw_service.restype = ctypes.POINTER(ctypes.c_int64)
    return library.kw_service(ctypes.c_void_p(library.kw_scope_new()), service, ctypes.c_size_t(0), service)


def train(device):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(5, 7), torch.nn.ReLU(), torch.nn.Linear(7, 2)).to(device)
    optimizer, losses = torch.optim.AdamW(model.parameters(), 0.01), []
    for x, y in zip(torch.randn(100, 8, 5), torch.randn(100, 8, 2), strict=True):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(x.to(device)), y.to(device))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses, [weight.cpu() for weight in model.parameters()]


torch.testing.assert_close(train(keyway.torch.device_name), train("cpu"), rtol=1e-4, atol=1e-4)
(n_compiled, n_runs), (n_assembled, _, n_npu_runs) = counts(b"lazy")[1:3], counts(b"npu")[1:4]
assert n_compiled <= 3 and n_runs == 100, (n_compiled, n_runs)
assert n_assembled < 20 and n_npu_runs >= 100, (n_assembled, n_npu_runs)
