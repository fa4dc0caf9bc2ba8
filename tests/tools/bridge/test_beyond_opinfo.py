"""Operators that OpInfo has no entry for, against PyTorch's CPU."""

import copy
import re
from pathlib import Path

import keyway.torch
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = keyway.torch.device_name
LISTS = Path(__file__).parents[3] / "plugin-api/aten/lists.schemas"
aten = torch.ops.aten


def through_keyway(op, *args):
    """PyTorch takes an implicit operator apart before a device sees it, so this calls Keyway's own."""
    own = getattr(getattr(keyway.ops.aten, op._opname), op._overloadname)
    shared = tree_map_only(torch.Tensor, lambda t: keyway.from_dlpack(t.detach()), args)
    shared = tree_map_only(torch.dtype, lambda dtype: getattr(keyway, str(dtype).removeprefix("torch.")), shared)
    return tree_map_only(keyway.Tensor, torch.from_dlpack, own(*shared))


def expect_same(op, *args, **tolerances):
    assert_close(tree_leaves(through_keyway(op, *args)), tree_leaves(op(*args)), **tolerances)


@pytest.mark.parametrize("kind", ["lstm", "gru", "rnn_tanh"])
def test_recurrent_layers_on_packed_sequences(kind):
    layer = {"lstm": nn.LSTM, "gru": nn.GRU, "rnn_tanh": nn.RNN}[kind](3, 5, 2, bidirectional=True)
    packed, state = pack_padded_sequence(torch.randn(6, 4, 3), [5, 3, 3, 1]), torch.randn(4, 4, 5)
    hx = [state, -state] if kind == "lstm" else state
    expect_same(getattr(aten, kind).data, *packed[:2], hx, layer._flat_weights, True, 2, 0.0, False, True)


@pytest.mark.parametrize("batch_first", [False, True])
def test_packing_and_padding(batch_first):
    x, lengths = torch.randn(4, 4, 2, 3), torch.tensor([3, 3, 2, 1])
    expect_same(aten._pack_padded_sequence.default, x, lengths, batch_first)
    packed = pack_padded_sequence(x.to(DEVICE), lengths, batch_first)
    assert_close(pad_packed_sequence(packed)[1], lengths)
    expect_same(aten._pad_packed_sequence.default, packed.data.cpu(), packed.batch_sizes, batch_first, 7, 5)
    with pytest.raises(RuntimeError, match="from 4 down to 1"):
        through_keyway(aten._pack_padded_sequence.default, x, lengths.flip(0), batch_first)


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fast_path_of_encoders(norm_first):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=norm_first).eval()
    x, padding = torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]])

    def run(layer, x, padding):
        return layer(x, src_key_padding_mask=padding), layer.self_attn(x, x, x, key_padding_mask=padding)

    with torch.no_grad():
        got = run(copy.deepcopy(layer).to(DEVICE), x.to(DEVICE), padding.to(DEVICE))
        assert_close(got, run(layer, x, padding), check_device=False)
    assert keyway.torch.report().pytorch_cpu == {}


def test_fake_quantization_and_its_gradient():
    x, scales, zeros = torch.randn(3, 40) * 2, torch.tensor([0.1, 0.25, 0.3]), torch.tensor([0, 3, -2]).int()
    calls = [
        (aten.fake_quantize_per_tensor_affine.default, 0.1, 2, -8, 7),
        (aten.fake_quantize_per_tensor_affine.tensor_qparams, scales[:1], zeros[1:2], -8, 7),
        (aten.fake_quantize_per_channel_affine.default, scales, zeros, 0, -8, 7),
    ]
    for op, *args in calls:
        expect_same(op, x, *args)
    ours, theirs = keyway.from_dlpack(x).requires_grad_(), x.clone().requires_grad_()
    keyway.ops.aten.fake_quantize_per_tensor_affine(ours, *calls[0][1:]).sum().backward()
    calls[0][0](theirs, *calls[0][1:]).sum().backward()
    assert_close(torch.from_dlpack(ours.grad), theirs.grad)


def test_slopes_of_gamma_draws_keep_their_quantile():
    shapes = torch.tensor([0.01, 0.5, 1, 2, 7.5, 15], dtype=torch.float64).repeat(20)
    x = torch.distributions.Gamma(shapes, 1).sample().clamp_min(1e-30)
    step = 1e-6 * shapes
    ahead = (step * through_keyway(aten._standard_gamma_grad.default, shapes, x) / x).exp() * x
    assert_close(torch.igamma(shapes + step, ahead), torch.igamma(shapes, x), rtol=0, atol=1e-10)
    ours = keyway.from_dlpack(shapes).requires_grad_()
    drawn = keyway.ops.aten._standard_gamma(ours)
    drawn.sum().backward()
    want = torch._standard_gamma_grad(shapes, torch.from_dlpack(drawn.detach()))
    assert_close(torch.from_dlpack(ours.grad), want, rtol=5e-3, atol=1e-6)  # PyTorch's is a fitted approximation.


def test_slopes_of_dirichlet_draws():
    x, alpha = torch.linspace(0.02, 0.98, 25, dtype=torch.float64), torch.full([25], 2.5, dtype=torch.float64)
    got = through_keyway(aten._dirichlet_grad.default, x, alpha, alpha + 1)
    assert_close(got, -x * x.log() / alpha / (1 - x))  # With a second shape of 1, the quantile is x ** alpha.
    expect_same(aten._dirichlet_grad.default, x, alpha, alpha + 3.7, rtol=1e-2, atol=1e-6)


@pytest.mark.parametrize("size", [[5, 4], [17, 30]])
def test_lanczos(size):
    expect_same(aten._upsample_lanczos2d_aa.default, torch.randn(2, 3, 12, 11), size, False)


def test_float8_products():
    a, b = torch.randn(16, 32).to(torch.float8_e4m3fn), torch.randn(16, 32).to(torch.float8_e4m3fn).t()
    one = torch.tensor([0.5])
    expect_same(aten._scaled_mm.default, a, b, one, one * 3, torch.randn(16), None, torch.float32)
    expect_same(aten._scaled_mm_v2.default, a, b, [one], [0], [], [one * 3], [0], [], None, torch.float32)


@pytest.mark.parametrize("name", re.findall(r"aten::([\w.]+)\(Tensor\[\] ", LISTS.read_text()))
def test_operators_on_lists(name):
    base, _, overload = name.partition(".")
    op = getattr(getattr(aten, base), overload or "default")
    lists = [torch.rand(3, 3) + 0.1, torch.rand(2, 2) * 0.5]
    by_type = {"List[Tensor]": lists, "Tensor": torch.tensor(0.5), "number": 0.25, "List[number]": [0.5, 2]}
    needed = [arg for arg in op._schema.arguments if not arg.has_default_value()]
    expect_same(op, *(by_type[str(arg.type)] for arg in needed), equal_nan=True)
