"""Float operators between quantized ones give the code nearest their real-valued result."""

import numpy as np
import pytest
from onnx_models import Island, codes, model_of, onnxruntime_outputs, ours, saved
from support import assert_checks

import surebit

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


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
@pytest.mark.parametrize("name", ISLANDS)
def test_the_nearest_code(tmp_path, name, dtype):
    case = island(name, dtype)
    (actual,) = ours(saved(case.model, tmp_path), case.inputs)
    assert (actual.dtype, actual.shape) == (dtype, case.exact.shape)
    assert np.abs(actual - case.exact).max() <= 0.5 + 2**-14


@pytest.mark.parametrize(
    ("name", "dtype", "target"),
    [
        ("table by channel", np.uint8, "cortex-m4"),
        ("swish of a sum", np.uint8, "cortex-m4"),
        ("log softmax", np.int16, "host"),
        ("average at borders", np.int8, "host"),
        ("shuffle", np.int16, "host"),
    ],
)
def test_the_c_equals_the_reference_and_verifies(tmp_path, name, dtype, target):
    path = saved(island(name, dtype).model, tmp_path)
    assert_checks(path, target)
    surebit.compile(path).write(tmp_path / "out")
    assert surebit.verify(tmp_path / "out", path).failures == []


@pytest.mark.parametrize(
    "tail",
    [
        "y = Identity(d)",
        "t = Add(d, k) y = Softmax<axis=1>(t)",
        "t = Flatten(d) y = LogSoftmax(t)",
        "y = Sigmoid(d)",
        "t = Softmax(d) y = ArgMax<axis=3, keepdims=0>(t)",
    ],
)
def test_float_inputs_and_outputs(tmp_path, tail):
    head = "c = Sub(x, k) n = Div(c, k) p = Transpose<perm=[0,1,3,2]>(n) q = QuantizeLinear(p, s, z) "
    constants = {"k": np.float32(CHANNELS), "s": np.float32(0.03), "z": np.uint8(100)}
    inputs = {"x": RNG.normal(0, 3, IMAGE).astype(np.float32)}
    model = model_of(f"{head} d = DequantizeLinear(q, s, z) {tail}", inputs, constants)
    (actual,), (expected,) = ours(saved(model, tmp_path), inputs), onnxruntime_outputs(model, inputs)
    assert actual.dtype == expected.dtype and np.allclose(actual, expected, 1e-6, 1e-6)
    if "Softmax" in tail:
        assert_checks(tmp_path / "model.onnx", "host")


def test_a_softmax_of_a_thousand_classes(tmp_path):
    case = Island("r = Softmax(a)", [(8, 1000)], {}, np.uint8)
    assert np.abs(ours(saved(case.model, tmp_path), case.inputs)[0] - case.exact).max() <= 0.5 + 2**-14


def test_the_attributes_of_opset_10(tmp_path):
    body = """d = DequantizeLinear(x, s, z) p = Pad<pads=[0,0,1,0,0,0,0,2], value=0.3>(d) c = Clip<max=2.0>(p)
        e = Resize(c, by) h, t = Split<axis=2, split=[7,13]>(e) m = ReduceMean<axes=[3]>(t) u = Squeeze<axes=[3]>(m)
        r = Softmax(u) y = QuantizeLinear(r, fine, z)"""
    inputs = {"x": codes(RNG, IMAGE, np.uint8)}
    constants = {"s": np.float32(0.05), "z": np.uint8(99), "fine": np.float32(4e-4), "by": np.float32([1, 1, 2, 0.5])}
    model = model_of(body, inputs, constants, opset=10)
    assert np.array_equal(ours(saved(model, tmp_path), inputs)[0], onnxruntime_outputs(model, inputs)[0])


def test_random_chains_of_movement(tmp_path):
    for seed in range(60):
        rng, expected = np.random.default_rng(seed), codes(RNG, (4, 6, 5, 2), np.int8)
        inputs, body, constants = {"t0": expected}, "", {}
        for i in range(6):
            step, axis = rng.integers(4), int(rng.integers(expected.ndim))
            if step == 0:
                axes = rng.permutation(expected.ndim).tolist()
                operator, expected = f"Transpose<perm={axes}>(t{i})", expected.transpose(axes)
            elif step == 1:
                size = rng.choice([n for n in range(1, 13) if expected.size % n == 0])
                constants[f"k{i}"] = rng.permutation([size, -1, 1])
                operator, expected = f"Reshape(t{i}, k{i})", expected.reshape(constants[f"k{i}"])
            elif step == 2:
                operator, expected = f"Concat<axis={axis}>(t{i}, t{i})", np.concatenate([expected] * 2, axis)
            else:
                constants[f"k{i}"] = rng.integers(expected.shape[axis], size=4)
                operator, expected = f"Gather<axis={axis}>(t{i}, k{i})", expected.take(constants[f"k{i}"], axis)
            body += f"t{i + 1} = {operator} "
        assert np.array_equal(ours(saved(model_of(body, inputs, constants, ["t6"]), tmp_path), inputs)[0], expected), (
            seed
        )
