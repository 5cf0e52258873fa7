"""A small ONNX model for each kind of float operator."""

import numpy as np
from onnx_models import Island

IMAGE = 1, 4, 9, 10
RNG = np.random.default_rng(1)
CHANNELS = RNG.uniform(0.5, 2, (4, 1, 1)) * [[[1]], [[-1]], [[1]], [[1]]]
NORM = {name: RNG.uniform(0.5, 2, 4) for name in "gomv"}
UNARY = "Abs Atan Celu Elu HardSigmoid HardSwish LeakyRelu Neg Relu Selu Softplus Softsign Sigmoid Tanh"
ISLANDS = {
    **{kind: (f"r = {kind}(a)", {}) for kind in UNARY.split()},
    **{kind: (f"r = {kind}(a, b)", {}) for kind in ("Add", "Sub", "Mul", "Max", "Min", "Mean")},
    "bias and relu": ("t = Add(a, k) r = Relu(t)", {"k": CHANNELS}),
    "batch norm": ("r = BatchNormalization(a, g, o, m, v)", NORM),
    "table by channel": ("t = Mul(a, k) r = Tanh(t)", {"k": CHANNELS}),
    "prelu": ("r = PRelu(a, k)", {"k": CHANNELS / 4}),
    "clip": ("t = Sub(a, b) r = Clip(t, low, high)", {"low": -1.3, "high": 2.1}),
    "gate": ("m = GlobalAveragePool(b) t = Sigmoid(m) r = Mul(a, t)", {}),
    "swish of a sum": ("s = Add(a, b) t = Sigmoid(s) r = Mul(s, t)", {}),
    "exp of a sum": ("s = Add(a, b) r = Exp(s)", {}),
    "divide": ("s = Mul(a, b) t = Pow(s, two) u = Add(t, two) r = Div(a, u)", {"two": 2.0}),
    "softmax": ("r = Softmax(a)", {}),
    "softmax of channels": ("r = Softmax<axis=1>(a)", {}),
    "log softmax": ("r = LogSoftmax(a)", {}),
    "average": ("r = AveragePool<kernel_shape=[3,2], strides=[2,2]>(a)", {}),
    "average at borders": ("r = AveragePool<kernel_shape=[3,3], pads=[1,1,1,0], strides=[2,3], ceil_mode=1>(a)", {}),
    "average with zeros": ("r = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(a)", {}),
    "average of a sum": ("t = Add(a, b) r = AveragePool<kernel_shape=[2,2], strides=[2,2]>(t)", {}),
    "max pool": ("t = Mul(a, k) r = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(t)", {"k": CHANNELS}),
    "mean": ("r = ReduceMean<keepdims=0>(a, axes)", {"axes": [-1, 1]}),
    "sum": ("t = Mul(a, b) r = ReduceSum(t, axes)", {"axes": [2]}),
    "least": ("r = ReduceMin(a, axes)", {"axes": [1]}),
    "shuffle": (
        "c = Concat<axis=1>(a, b) s = Reshape(c, five) t = Transpose<perm=[0,2,1,3,4]>(s) r = Reshape(t, four)",
        {"five": [1, 2, 4, 9, 10], "four": [0, -1, 9, 10]},
    ),
    "reshape across a transpose": ("t = Transpose(a) s = Reshape(t, to) r = Transpose(s)", {"to": [4, 90]}),
    "split": ("p, q = Split<axis=1, num_outputs=2>(a) r = Sub(p, q)", {}),
    "slice": ("r = Slice(a, at, to, axes, by)", {"at": [-1, 1], "to": [-99, 99], "axes": [3, 1], "by": [-3, 2]}),
    "gather": ("r = Gather<axis=2>(a, at)", {"at": [[0, -1], [5, 5]]}),
    "pad": ("r = Pad(a, pads, fill)", {"pads": [0, 1, 2, 0, 0, 0, 1, 3], "fill": 0.37}),
    "reflect": ('r = Pad<mode="reflect">(a, pads)', {"pads": [0, 0, 2, 1, 0, 0, 1, 3]}),
    "tile": ("r = Tile(a, times)", {"times": [1, 2, 1, 3]}),
    "expand": ("m = GlobalAveragePool(a) s = Shape(b) r = Expand(m, s)", {}),
    "depth to space": ('r = DepthToSpace<blocksize=2, mode="CRD">(a)', {}),
    "space to depth": ("t = DepthToSpace<blocksize=2>(a) r = SpaceToDepth<blocksize=2>(t)", {}),
    "nearest": ("r = Resize(a, , , size)", {"size": [1, 4, 14, 20]}),
    "bilinear": ('r = Resize<mode="linear">(a, , by)', {"by": [1.0, 1, 2, 2]}),
    "shape chain": (
        "s = Shape(a) n = Gather(s, zero) u = Unsqueeze(n, axes) to = Concat<axis=0>(u, rest) r = Reshape(a, to)",
        {"zero": 0, "axes": [0], "rest": [-1]},
    ),
}


def island(name, dtype):
    body, constants = ISLANDS[name]
    return Island(body, [IMAGE, (1, 4, 1, 10) if name in ("Sub", "Max") else IMAGE], constants, dtype)
