import copy
import io

import keyway.torch
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

DEVICE = keyway.torch.device_name


def values(*sizes, dtype=torch.float32):
    return torch.randn(*sizes, dtype=dtype, generator=torch.Generator().manual_seed(sum(sizes)))


def attend(x):
    return F.scaled_dot_product_attention(x, x, x, is_causal=True)


def override_entry(x):
    return torch._convolution(x, x[:, :, :2, :2], None, [1, 1], [0, 0], [1, 1], False, [0, 0], 1, False, False, True)


SERVED = {
    "a Python number in a Tensor argument": lambda x: 2 - x * 1.5,
    "a number does not widen the result": lambda x: x.half() + 1.0,
    "a 0-dim CPU tensor": lambda x: x * torch.tensor(2.0),
    "a list of optional indices": lambda x: x[:, torch.tensor([1, 0], device=x.device)],
    "a write through a view": lambda x: x.clone().transpose(0, 1)[1].mul_(2),
    "an in-place form that Keyway derives": lambda x: x.clone().erf_(),
    "arange into a buffer": lambda x: x * torch.arange(4, out=x.new_empty(0)),
    "convolution": lambda x: F.conv2d(x, x[:, :, :2, :2]),
    "convolution's override entry point": override_entry,
    "attention": attend,
    "layer norm": lambda x: F.layer_norm(x, [4]),
}


@pytest.mark.parametrize("function", SERVED.values(), ids=SERVED)
def test_keyway_gives_the_cpus_values_and_gradients(function):
    def run(device):
        x = values(2, 3, 4, 4).to(device).requires_grad_()
        y = function(x)
        return y.cpu(), torch.autograd.grad((y * y).sum(), x)[0].cpu()

    assert_close(run(DEVICE), run("cpu"), rtol=1e-4, atol=1e-4)
    assert keyway.torch.report().pytorch_cpu == {}


def test_keyway_outranks_a_composite_kernel():
    F.layer_norm(values(2, 4).to(DEVICE), [4])
    assert keyway.torch.report().keyway_cpu == {"aten::native_layer_norm": 1}


def lacking(x):
    return torch._add_relu(x, x.exp())


def test_what_keyway_lacks_runs_on_pytorch_and_is_counted():
    x = values(5)
    got = lacking(x.to(DEVICE))
    assert got.device.type == DEVICE
    assert_close(got.cpu(), lacking(x))
    assert keyway.torch.report().pytorch_cpu == {"aten::_add_relu.Tensor": 1}


def test_an_out_argument_is_resized():
    out = torch.empty(0, device=DEVICE)
    for function in torch.add, torch.maximum:
        assert function(values(3).to(DEVICE), values(2, 1).to(DEVICE), out=out.resize_(0)) is out
        assert_close(out.cpu(), function(values(3), values(2, 1)))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda x: x + torch.ones(3), "cpu"),
        (lambda x: x @ x.new_ones(2, 2), "2"),
        (lambda x: x.long().erf_(), "Long|int64"),
        (lambda x: x.to(f"{DEVICE}:7"), f"no device {DEVICE}:7"),
        (lambda x: x.to(torch.complex32), "no dtype ComplexHalf"),
        (lambda x: x.normal_(generator=torch.Generator()), "device type for generator"),
    ],
)
def test_bad_calls_raise(call, message):
    with pytest.raises(RuntimeError, match=message):
        call(torch.ones(3, device=DEVICE))


def test_module_to_keeps_tied_weights():
    model = torch.nn.Sequential(torch.nn.Embedding(5, 3), torch.nn.Linear(3, 5))
    weight = model[1].weight = model[0].weight
    for device in DEVICE, "cpu":
        model.to(device)
        assert model[0].weight is model[1].weight is weight
        assert weight.device.type == device


def test_save_and_load_keep_device_and_aliasing():
    x = torch.arange(6.0, device=DEVICE)
    file = io.BytesIO()
    torch.save([x, x[2:]], file)
    whole, tail = torch.load(io.BytesIO(file.getvalue()))
    tail.zero_()
    assert (whole.device.type, whole.tolist()) == (DEVICE, [0, 1, 0, 0, 0, 0])
    assert torch.load(io.BytesIO(file.getvalue()), map_location="cpu")[1].tolist() == [2, 3, 4, 5]
    assert copy.deepcopy(x).tolist() == x.tolist()


@pytest.mark.parametrize("lazy", [torch.conj, torch._neg_view])
def test_copies_honour_lazy_bits(lazy):
    x = values(3, dtype=torch.complex64)
    want = lazy(x).clone()
    assert_close(lazy(x.to(DEVICE)).cpu(), want)
    assert_close(lazy(x).to(DEVICE).cpu(), want)
    target = torch.empty_like(x, device=DEVICE)
    lazy(target).copy_(x)
    assert_close(target.cpu(), want)


def test_resize_under_a_live_view():
    x = torch.arange(4.0, device=DEVICE)
    view = x[1:3]
    x.resize_(100_000)[1] = 9
    assert view.tolist() == [9, 2]
    assert view.untyped_storage().nbytes() == 400_000


def test_factories_follow_the_default_dtype():
    torch.set_default_dtype(torch.float64)
    try:
        made = [torch.ones(1, device=DEVICE), torch.arange(2.0, device=DEVICE), torch.arange(2, device=DEVICE)]
    finally:
        torch.set_default_dtype(torch.float32)
    assert [t.dtype for t in made] == [torch.float64, torch.float64, torch.int64]


def test_autocast_has_a_policy():
    x = values(4, 4).to(DEVICE)
    with torch.autocast(DEVICE, torch.bfloat16):
        low = x @ x
        got = [low, low.exp(), low.softmax(0), torch.atan2(low, x), low.relu()]
    assert [t.dtype for t in got] == [torch.bfloat16, *[torch.float32] * 3, torch.bfloat16]


def test_an_exception_in_a_backward_hook_reaches_the_caller():
    def refuse(_):
        raise KeyError("from the hook")

    x = torch.ones(2, device=DEVICE, requires_grad=True)
    y = x * 2
    y.register_hook(refuse)
    with pytest.raises(KeyError, match="from the hook"):
        y.sum().backward()
    (x * 3).sum().backward()
    assert x.grad.tolist() == [3, 3]


@pytest.mark.parametrize("draw", [torch.Tensor.normal_, torch.Tensor.cauchy_], ids=["Keyway's", "PyTorch's"])
def test_generators(draw):
    def sample(**options):
        return draw(torch.empty(4, device=DEVICE), **options).tolist()

    torch.manual_seed(1)
    state = torch.get_device_module(DEVICE).get_rng_state()
    first = sample()
    assert sample() != first
    torch.get_device_module(DEVICE).set_rng_state(state)
    assert sample() == first
    assert sample(generator=torch.Generator(DEVICE).manual_seed(1)) == first


def test_streams_events_and_pinned_memory():
    module = torch.get_device_module(DEVICE)
    stream, source = torch.Stream(DEVICE), torch.arange(3.0).pin_memory()
    assert source.is_pinned() and stream != module.current_stream()
    with module.stream(stream):
        assert module.current_stream() == stream
        x = source.to(DEVICE, non_blocking=True) + 1
        event = stream.record_event()
    module.current_stream().wait_event(event)
    x.record_stream(module.current_stream())
    assert x.tolist() == [1, 2, 3] and event.query()


def test_memory_is_counted_and_given_back():
    module = torch.get_device_module(DEVICE)
    x = torch.empty(1 << 20, dtype=torch.uint8, device=DEVICE)
    held = module.memory_allocated()
    del x
    assert held - module.memory_allocated() == 1 << 20


def train(device, prepare=lambda model: model, **options):
    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(2, 3, 2), torch.nn.BatchNorm2d(3), torch.nn.GELU(), torch.nn.Flatten()]
    model = torch.nn.Sequential(*layers, torch.nn.Linear(27, 4)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), **options)
    forward, losses = prepare(model), []
    for batch in 6, 6, 5:
        loss = F.cross_entropy(forward(values(batch, 2, 4, 4).to(device)), torch.arange(batch, device=device) % 4)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return torch.tensor(losses)


def test_foreach_optimizers_stay_with_keyway():
    assert_close(train(DEVICE, foreach=True), train("cpu"))
    assert keyway.torch.report().pytorch_cpu == {}


def test_a_fused_optimizer_writes_back_from_the_cpu():
    assert_close(train(DEVICE, fused=True), train("cpu"))


@pytest.mark.filterwarnings("error:this graph runs call by call")
@pytest.mark.parametrize("device", [DEVICE, "cpu"])
def test_compile_hands_over_whole_graphs(device):
    torch.compiler.reset()
    assert_close(train(device, lambda model: torch.compile(model, backend="keyway")), train("cpu"))
    assert keyway.torch.report().served > 0


def test_compile_names_what_keyway_lacks():
    with pytest.warns(UserWarning, match="lacks aten::_add_relu.Tensor"):
        got = torch.compile(lacking, backend="keyway")(values(3).to(DEVICE))
    assert_close(got.cpu(), lacking(values(3)))


def writes_its_input(x):
    return x.add_(1) * 2


def casts(x):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        return x @ x


INFERENCE = {
    "plain": lambda x: F.dropout(F.linear(x, x).relu_(), 0.5, training=False).split(2)[1].t(),
    "writes its input": writes_its_input,
    "returns a view of its input": lambda x: x[1:],
    "has a constant": lambda x: x + torch.tensor([1.0, 2, 3, 4]),
    "has a number": lambda x: torch.tensor(2.5).add_(x.sum()),
    "reads values in a composite": lambda x: F.one_hot((x > 0).long(), 2) + x.isclose(x.t())[..., None],
    "masks": lambda x: x.masked_fill(x > 0, 0).index_put([x < -1], x.new_ones(())),
    "casts": casts,
}


@pytest.mark.parametrize("name", INFERENCE)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_compiled_inference_has_the_results_and_effects_of_eager(name, mode):
    torch.compiler.reset()
    compiled = torch.compile(INFERENCE[name], backend="keyway", mode="reduce-overhead")
    with mode():
        for shift in 0, 3, -9:
            x, same = values(4, 4) + shift, values(4, 4) + shift
            same.copy_(x)
            got, want = compiled(x), INFERENCE[name](same)
            assert_close((got, x), (want, same))
            assert torch._C._is_alias_of(got, x) == torch._C._is_alias_of(want, same)


def test_compiling_for_inference_updates_statistics_once():
    norm, x = torch.nn.BatchNorm1d(3), values(4, 3)
    same = copy.deepcopy(norm)
    with torch.inference_mode():
        assert_close(torch.compile(norm, backend="keyway")(x), same(x))
    assert_close(norm.state_dict(), same.state_dict())


@pytest.mark.parametrize("layer", [torch.nn.LSTM, torch.nn.GRU])
@pytest.mark.parametrize("bias", [True, False])
def test_recurrent_layers_match_the_cpu(layer, bias):
    def run(module, x):
        y = module(x)[0]
        with torch.inference_mode():
            inferred = module(x)[0]
        return [t.cpu() for t in (y, inferred, *torch.autograd.grad((y * y).sum(), list(module.parameters())))]

    module, x = layer(4, 5, 2, bias=bias, bidirectional=True), values(3, 2, 4)
    assert_close(run(copy.deepcopy(module).to(DEVICE), x.to(DEVICE)), run(module, x))


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_checkpoint_replays_its_dropout(reentrant):
    x = torch.ones(100, device=DEVICE, requires_grad=True)
    y = checkpoint(F.dropout, x, use_reentrant=reentrant)
    y.sum().backward()
    assert_close(x.grad.cpu(), y.detach().cpu())


def test_an_encoder_takes_a_padding_mask():
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encoder = torch.nn.TransformerEncoder(layer, 2).eval()
    x, padding = values(2, 3, 8), torch.tensor([[False, False, True], [False] * 3])
    with torch.no_grad():
        want = encoder(x, src_key_padding_mask=padding)
        got = encoder.to(DEVICE)(x.to(DEVICE), src_key_padding_mask=padding.to(DEVICE))
    assert_close(got.cpu(), want)


def test_the_default_dtype_counts():
    torch.set_default_dtype(torch.float64)
    try:
        for function in lambda x: x / 1, lambda x: x * 1.0, torch.sqrt, lambda x: torch.ones(1, device=x.device) * x:
            assert_close(
                *(function(torch.tensor([16777217], device=d)).cpu() for d in (DEVICE, "cpu")), rtol=1e-15, atol=0
            )
    finally:
        torch.set_default_dtype(torch.float32)


def test_emptying_the_host_cache_is_harmless():
    torch.ones(1, device=DEVICE)
    torch.accelerator.empty_host_cache()
