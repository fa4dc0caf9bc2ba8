"""Subclasses and modes that run unchanged on torch and on keyway. `portable.py LIBRARY` prints what they saw."""

import importlib
import json
import sys

name = sys.argv[1]
torch = importlib.import_module(name)
F = importlib.import_module(f"{name}.nn.functional")
dispatch = importlib.import_module(f"{name}.utils._python_dispatch")
pytree = importlib.import_module(f"{name}.utils._pytree")


class Calls(dispatch.TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.seen.append(f"{func}/{len(args)}")
        return func(*args, **(kwargs or {}))


class Wrapper(torch.Tensor):
    __slots__ = ["elem"]
    seen = []

    @staticmethod
    def __new__(cls, elem):
        made = torch.Tensor._make_wrapper_subclass(
            cls, elem.size(), strides=elem.stride(), storage_offset=elem.storage_offset(), dtype=elem.dtype
        )
        made.elem = elem
        return made

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        cls.seen.append(str(func))
        inner_args, inner_kwargs = pytree.tree_map_only(cls, lambda x: x.elem, (args, kwargs or {}))
        out = pytree.tree_map_only(torch.Tensor, cls, func(*inner_args, **inner_kwargs))
        return dispatch.return_and_correct_aliasing(func, args, kwargs, out)


class Tagged(torch.Tensor):
    pass


UNARY = """abs acos asin asinh atan atanh ceil cos cosh erf erfc exp exp2 expm1 floor frac log log10 log1p log2 logit
neg reciprocal relu round rsqrt sigmoid sign sin sinh sqrt square tan tanh trunc isnan isinf logical_not sum mean prod
amax amin argmax argmin max min std var t clone flatten tril triu squeeze diagonal ravel nonzero"""
BINARY = """add sub mul div atan2 pow maximum minimum fmax fmin fmod remainder hypot logaddexp copysign xlogy eq ne lt
le gt ge logical_and logical_or logical_xor mm matmul"""
ALONG = "cumsum cumprod softmax log_softmax logsumexp sort unsqueeze unbind sum mean max min"
CASES = [f"x.{op}()" for op in UNARY.split()]
CASES += [f"torch.{op}(x, y)" for op in BINARY.split()] + [f"x.{op}(1)" for op in ALONG.split()]
CASES += [f"F.{op}(x)" for op in ("gelu", "silu", "elu", "mish", "softplus", "hardswish", "leaky_relu", "hardsigmoid")]
CASES += """x + 1; 2 * x; 1 - x; 2 / x; x ** 2; -x; x > 0.5; x @ y; x[0]; x[:, 1:]; x[..., None]; x[1, ::2]; x.view(9)
x.reshape(1, 9); x.permute(1, 0); x.transpose(0, 1); x.expand(2, 3, 3); x.repeat(2, 1); x.flip(0); x.roll(1, 0)
x.split(2); x.chunk(3); x.narrow(0, 1, 2); x.topk(2); x.clamp(0.2, 0.7); x.double(); torch.cat([x, y])
torch.stack([x, y]); torch.where(x > y, x, y); torch.addmm(x, x, y); torch.addcmul(x, x, y); torch.lerp(x, y, 0.3)
F.linear(x, y); F.linear(x, y, y[0]); F.layer_norm(x, [3]); F.mse_loss(x, y); x.masked_fill(x > y, 0); x[x > y]
x.clone().add_(y); x.clone().mul_(2); torch.bmm(x[None], y[None]); torch.dot(x[0], y[0]); torch.mv(x, y[0])
x.gather(1, y.argsort()); F.conv2d(x[None, None], y[None, None]); F.pad(x, [1, 1]); x.T.contiguous()
x.norm(); torch.broadcast_tensors(x, y[0])""".replace("\n", ";").split(";")
# Of these only the results are compared.
FUNCTIONAL = """softmin(x, 1); softsign(x); tanhshrink(x); normalize(x); logsigmoid(x); hardtanh(x, 0.2, 0.5)
glu(x[:, :2]); threshold(x, 0.4, 9); elu(-x, 2.0); leaky_relu(-x, 0.5, True); softmax(x, dim=0); log_softmax(x, 1)
pad(x, [1, 0], value=2); dropout1d(x, 0.0); layer_norm(x, [3]); group_norm(x[None], 1); instance_norm(x[None])
rms_norm(x, [3], eps=0.1); batch_norm(x, None, None, training=True); unfold(image, 2)
fold(x[None, :2, :], (2, 3), (2, 1)); max_pool2d(image, 2, 1); max_pool1d(x, 2, return_indices=True)[1]
adaptive_max_pool2d(image, 2); interpolate(image, scale_factor=1.5)
interpolate(image, 4, mode="bilinear", align_corners=True); interpolate(image, 2, mode="area")
embedding(labels, x, 1); interpolate(image, 2, mode="bicubic", antialias=True)
grid_sample(image, x[None, None, :, :2], "nearest", "border", True); embedding_bag(labels[None], x, mode="max")
mse_loss(x, x.T, reduction="sum"); smooth_l1_loss(x, x.T, beta=0.1); kl_div(x, x.T, reduction="batchmean")
cross_entropy(x, labels, ignore_index=2, label_smoothing=0.1); nll_loss(x, labels)
binary_cross_entropy_with_logits(x, x.T, pos_weight=x[0].detach()); poisson_nll_loss(x, x.T)
huber_loss(x, x.T, "none", 0.2); triplet_margin_loss(x, x.T, -x); margin_ranking_loss(x[0], x[1], x[2])
multi_margin_loss(x, labels, 2)"""


def run(case, convert):
    rows = [[0.11, 0.52, 0.83], [0.74, 0.25, 0.46], [0.37, 0.98, 0.69]]
    x, y = (convert(torch.tensor(data)).requires_grad_() for data in (rows, [row[::-1] for row in rows[::-1]]))
    Wrapper.seen.clear()
    with Calls() as mode:
        result = eval(case.strip(), {"torch": torch, "F": F, "x": x, "y": y})
    calls = [mode.seen, list(Wrapper.seen)]
    outputs = list(result) if isinstance(result, tuple) else [result]
    if outputs[0].requires_grad:
        (outputs[0] * outputs[0]).sum().backward()
    tensors = [getattr(t, "elem", t) for t in (*outputs, x.grad, y.grad) if t is not None]
    return {
        "calls": calls,
        "results": [[type(t).__name__, list(t.shape), str(t.dtype).partition(".")[2]] for t in outputs],
        "numbers": [float(number) for t in tensors for number in t.flatten().tolist()],
    }


KINDS = {"plain": lambda x: x, "wrapper": Wrapper, "tagged": lambda x: x.as_subclass(Tagged)}
observed = {f"{kind}: {case.strip()}": run(case, convert) for case in CASES for kind, convert in KINDS.items()}
for case in FUNCTIONAL.replace("\n", ";").split(";"):
    spelled = case.replace("image", "x[None, None]").replace("labels", "torch.tensor([2, 0, 1])").strip()
    observed[f"F.{spelled}"] = run(f"F.{spelled}", KINDS["plain"]) | {"calls": [[]]}
print(json.dumps(observed))
