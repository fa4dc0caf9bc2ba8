"""The first inputs of the fuzzer `graphs`: small networks, written as cases, that reach each of the compiler's fusions.

Weights are computed by steps, so that mutations fall on calls and not on data. The compiler folds them."""

import json
import math

ADD, MUL, FLOAT32 = 2, 5, 6  # As in the headers.
FORMULA = [ADD, FLOAT32, 0, 1, -1, -1, MUL, FLOAT32, 3, 2, -1, -1]


class Case:
    def __init__(self, *sizes):
        self.sizes, self.steps = sizes, []
        self.x = {"value": 0}

    def __call__(self, op, *args, **kwargs):
        step = {"op": op if "::" in op else "aten::" + op, "args": args}
        self.steps.append(step | {"kwargs": kwargs} if kwargs else step)
        return {"value": len(self.steps)}

    def weight(self, *sizes, dtype="float32"):
        ramp = self("view", self("arange", math.prod(sizes), device={"device": "target"}), sizes)
        return self("_to_copy", ramp if "int" in dtype else self("sin", ramp), dtype={"dtype": dtype})

    def codes(self, dtype, panels=1, groups=1):
        words, in_word = {"uint8": (4, 4), "int8": (8, 4), "bfloat16": (16, 2)}[dtype]
        scales = None if dtype == "bfloat16" else self.weight(panels, groups, 16)
        return self.weight(panels, groups, words, 16, in_word, dtype=dtype), scales

    def text(self, *outputs):
        data = [0.5, -1, 2, 0.25, -0.5, 1, 3, -2]
        strides = [1] * len(self.sizes)  # The elements overlap, which keeps the data short.
        case = {
            "storages": [{"dtype": "float32", "data": (data * 8)[: sum(self.sizes)]}],
            "inputs": [{"storage": 0, "shape": self.sizes, "stride": strides}],
            "steps": self.steps,
            "outputs": [output["value"] for output in outputs],
        }
        return json.dumps(case, separators=(",", ":")).encode()


def convolutions():
    c = Case(1, 16, 8, 8)
    vector = c("abs", c.weight(16))
    y = c("conv2d", c("constant_pad_nd", c.x, [1, 1, 1, 1]), c.weight(16, 16, 3, 3), vector)
    y = c("relu_", c("add.Tensor", c("batch_norm", y, vector, vector, vector, vector, False, 0.1, 0.001, False), c.x))
    y = c("hardswish", c("conv2d", y, c.weight(16, 1, 3, 3), None, [2, 2], [1, 1], [1, 1], 16))
    y = c("silu", c("group_norm", c("conv_transpose2d.input", y, c.weight(16, 4, 2, 2), None, [2, 2]), 2))
    return c.text(c("max_pool2d", y, [3, 3], [2, 2], [1, 1]), c("upsample_bilinear2d", y, [5, 9], False))


def transformer():
    c = Case(1, 3, 8)
    spread = c("add.Tensor", c("mean.dim", c("pow.Tensor_Scalar", c.x, 2), [-1], True), 1e-5)
    x = c("mul.Tensor", c("mul.Tensor", c.x, c("rsqrt", spread)), c.weight(8))
    q, k, v = (c("transpose.int", c("view", c("linear", x, c.weight(8, 8)), [1, 3, 2, 4]), 1, 2) for _ in range(3))
    turned = c("cat", [c("neg", c("slice.Tensor", q, 3, 2, 4)), c("slice.Tensor", q, 3, 0, 2)], -1)
    q = c("add.Tensor", c("mul.Tensor", q, c.weight(3, 4)), c("mul.Tensor", turned, c.weight(3, 4)))
    scores = c("add.Tensor", c("mul.Tensor", c("matmul", q, c("transpose.int", k, 2, 3)), 0.5), c.weight(3, 3))
    return c.text(c("gelu", c("matmul", c("softmax.int", scores, -1), v)))


def cache():
    c = Case(1, 2, 1, 4)
    keys = c("index_copy_", c("clone", c.weight(1, 2, 6, 4)), 2, c.weight(1, dtype="int64"), c.x)
    y = c("scaled_dot_product_attention", c.x, keys, keys, c("gt.Scalar", c.weight(1, 6), -0.5))
    c("mul_.Tensor", c("select.int", y, 1, 0), 2)
    return c.text(c("layer_norm", y, [4]), keys)


def narrow_weights(dtype):
    c = Case(1, 8, 2, 40)

    def weight(sizes, order, depth, *blocks):
        return c("lowbit::weight", *c.codes(dtype, *blocks), sizes, order, depth, {"dtype": "float32"}, True)

    table = weight([20, 40], [0, 1], 40, 2, 2)
    image = c("relu", c("conv2d", c.x, weight([4, 8, 2, 2], [0, 2, 3, 1], 32), None, [1, 2], [1, 0]))
    return c.text(c("linear", c.x, table), c("embedding", table, c.weight(3, dtype="int64")), image)


def narrow_calls(dtype):
    """A model's file may call what the compiler emits."""
    c = Case(2, 5, 5)
    codes, scales = c.codes(dtype)
    epilogue, rows = ([c.weight(1)], [2.0], FORMULA), c("select.int", c.x, 1, 0)
    choices, window = c.weight(2, dtype="int64"), ([1], [1], [1], False, [0], 1, [])
    return c.text(
        c("lowbit::linear", c.x, codes, c.weight(3), *epilogue, scales, [3, 5], True, None),
        c("lowbit::convolution", c.x, codes, None, *window, *epilogue, scales, [3, 5, 2], True, None),
        c("lowbit::embedding", codes, choices, {"dtype": "float32"}, scales, [3, 5], False, None),
        c("lowbit::experts", rows, codes, choices, True, scales, [2, 3, 5], True, None),
    )


def fused_calls():
    c = Case(1, 2, 3, 4)
    epilogue, rows, two = ([c.weight(1)], [2.0], FORMULA), c.weight(2, 4), c.weight(2, dtype="int64")
    window = ([1, 1], [1, 1], [1, 1], False, [0, 0], 1, [0, 1, 0, 1])
    return c.text(
        c("fused::linear", c.x, rows, None, *epilogue),
        c("fused::convolution", c.x, c.weight(2, 2, 3, 3), None, *window, *epilogue),
        c("fused::attention", c.x, c.x, c.x, True, *epilogue),
        c("fused::map", [c.x, c.x], [2.0], FORMULA),
        c("fused::rotate", c.x, c.x, c.x, 2),
        c("fused::experts", rows, c.weight(2, 3, 4), two, False),
        c("fused::weighted_rows", rows, two, two, None, 3),
        c("fused::resample", c.x, 2, [1, 4], [0, 1, 1, 2], [1.0, 0.5, 0.25, 0.25]),
    )


def graph_seeds():
    narrow = [make(dtype) for make in (narrow_weights, narrow_calls) for dtype in ("uint8", "int8", "bfloat16")]
    return [convolutions(), transformer(), cache(), fused_calls(), *narrow]
