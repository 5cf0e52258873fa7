"""Seeded random layers and graphs, with the odd shapes and extreme values that break kernels."""

import math

import numpy as np
from tflite_writer import ModelWriter, Tensor

ACTIVATIONS = ["NONE", "NONE", "RELU", "RELU", "RELU6", "RELU_N1_TO_1"]
CHANNELS = [1, 2, 3, 4, 5, 7, 8, 12, 13, 16, 22, 32]
KINDS = ["conv", "depthwise", "dense", "add", "pool", "reshape", "softmax"]


class RandomModel(ModelWriter):
    def __init__(self, seed, dtype="int8", longest=32):
        super().__init__()
        self.rng, self.dtype, self.longest = np.random.default_rng(seed), dtype, longest

    @property
    def fineness(self):
        return 256 if self.dtype == "int16" else 1

    def codes(self, shape):
        return self.rng.integers(-128 * self.fineness, 128 * self.fineness, shape)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def zero_point(self):
        if self.dtype == "int16":
            return 0
        return self.pick(-128, -128, 0, 127, *self.rng.integers(-128, 128, 4).tolist())

    def scale(self):
        return self.pick(1 / 16, 1 / 32, *np.exp(self.rng.uniform(-5, -1, 6)).tolist()) / self.fineness

    def random_input(self, shape=None):
        sizes = [self.pick(1, 2, 3, 5, 6, 8, 9, 12, 17) for _ in range(2)]
        if shape is None:
            shape = tuple(min(size, self.longest) for size in (self.pick(1, 1, 1, 2), *sizes, self.pick(*CHANNELS)))
        return self.input(shape, self.scale(), self.zero_point(), dtype=self.dtype)

    def parameters(self, x, shape, axis):
        """Weights, scales, bias and output quantization under which most outputs do not saturate."""
        outputs, out = shape[axis], (self.scale(), self.zero_point())
        weights = self.rng.integers(self.pick(-127, -127, -128), 128, shape) // self.pick(1, 1, 3)
        terms = weights.size // outputs
        ratios = (
            self.pick(0.002, 0.005, 0.02) / math.sqrt(terms) * np.exp(self.rng.normal(0, self.pick(0.3, 1), outputs))
        )
        bias = self.rng.normal(0, 30 * self.fineness, outputs) / ratios
        for channel in np.flatnonzero(self.rng.random(outputs) < self.pick(0, 0, 0.3)):
            fate = self.pick("no weights", "saturated", "tiny scale", "power of two", "large ratio")
            if fate == "no weights":
                np.moveaxis(weights, axis, 0)[channel] = 0
            elif fate == "saturated":
                bias[channel] = self.pick(-1, 1) * (terms * 2**15 + 300 / ratios[channel])
            elif fate == "tiny scale":
                ratios[channel], bias[channel] = 10 ** self.rng.uniform(-10, -6), self.rng.uniform(-1e9, 1e9)
            elif fate == "power of two":
                ratios[channel] = 2.0 ** round(math.log2(ratios[channel]))
            elif terms < 1000:
                ratios[channel], bias[channel] = self.rng.uniform(0.4, 3), 0
        scales = ratios * out[0] / x.scale
        # A bias has to stay clear of where TFLite Micro's own sums would wrap.
        bias = self.pick(*[np.clip(bias, -1e9, 1e9).astype(np.int32 if self.dtype == "int8" else np.int64)] * 5, None)
        return weights, self.pick(scales, scales, float(np.median(scales))), bias, out

    def window(self, x, dilated):
        taps = tuple(self.pick(1, 1, 2, 3, 3, 3, 4, 5, 7) for _ in range(2))
        taps = self.pick(taps, taps, (1, 1), (3, 3), x.shape[1:3])
        dilation = tuple(self.pick(1, 1, 1, 2, 3) if dilated else 1 for _ in range(2))
        fits = all((tap - 1) * gap < size for tap, gap, size in zip(taps, dilation, x.shape[1:3], strict=True))
        options = {
            "stride": tuple(self.pick(1, 1, 1, 2, 2, 3) for _ in range(2)),
            "activation": self.pick(*ACTIVATIONS),
        }
        options["padding"] = self.pick("SAME", "VALID") if fits else "SAME"
        return taps, options | ({"dilation": dilation} if dilated else {})

    def image(self, x):
        return x if len(x.shape) == 4 else self.reshape(x, (1, 1, math.prod(x.shape[:-1]), x.shape[-1]))

    def random_conv(self, x):
        x = self.image(x)
        taps, options = self.window(x, dilated=True)
        groups = self.pick(1, 1, 1, 1, *(n for n in (2, 4) if x.shape[3] % n == 0))
        shape = (groups * self.pick(*CHANNELS), *taps, x.shape[3] // groups)
        return self.conv(x, *self.parameters(x, shape, 0), **options)

    def random_depthwise(self, x):
        x = self.image(x)
        taps, options = self.window(x, dilated=True)
        shape = (1, *taps, x.shape[3] * (self.pick(1, 1, 1, 2, 3) if x.shape[3] < 32 else 1))
        return self.conv(x, *self.parameters(x, shape, 3), depthwise=True, **options)

    def random_dense(self, x):
        depth = self.pick(
            x.shape[-1], min(math.prod(x.shape[1:]), math.prod(x.shape)) if len(x.shape) > 1 else x.shape[0]
        )
        return self.dense(x, *self.parameters(x, (self.pick(*CHANNELS), depth), 0), self.pick(*ACTIVATIONS))

    def partner(self, x):
        """A tensor that broadcasts with this one."""
        shape = self.pick(x.shape, tuple(self.pick(1, size) for size in x.shape), x.shape[-1:])
        earlier = [layer[2] for layer in self.layers if isinstance(layer[2], Tensor)]
        earlier = [y for y in earlier if (y.shape, y.dtype) == (x.shape, x.dtype)]
        source = self.pick("input", "constant", "earlier", "earlier")
        if source == "constant":
            return Tensor(shape, self.scale(), self.zero_point(), self.codes(shape), self.dtype)
        return self.random_input(shape) if source == "input" else self.pick(x, *earlier)

    def random_add(self, x):
        y = self.partner(x)
        out = max(x.scale, y.scale) * self.pick(1, 2, self.rng.uniform(0.2, 3)), self.zero_point()
        return self.add(*self.pick((x, y), (y, x)), out, self.pick(*ACTIVATIONS))

    def random_pool(self, x):
        x = self.image(x)
        size, options = self.window(x, dilated=False)
        return self.pool(self.pick("MAX", "AVERAGE"), x, size, **options)

    def random_reshape(self, x):
        size = math.prod(x.shape)
        last = self.pick(*(n for n in range(1, min(size, 64) + 1) if size % n == 0))
        return self.reshape(x, (size // last, last))

    def random_softmax(self, x):
        # TFLite Micro aborts where a row's exponentials sum to 512 or more.
        return self.softmax(x if x.shape[-1] < 500 else self.random_reshape(x), self.pick(1.0, 1.0, 0.3, 7.0))

    def random_layer(self, kind, x):
        return getattr(self, f"random_{kind}")(x)


def side_by_side(path, kind, seed, count=6):
    """Unconnected layers of one kind, so that one build tries many shapes."""
    model = RandomModel(seed)
    outputs = [model.random_layer(kind, model.random_input()) for _ in range(count)]
    return model, model.save(path, *outputs)


def random_graph(path, seed, layers=7):
    """A chain with branches, shared tensors and several outputs."""
    model = RandomModel(seed)
    made = [model.random_input()]
    for _ in range(layers):
        small = [x for x in made if math.prod(x.shape) < 20_000]
        kind = model.pick("conv", "conv", "depthwise", "add", *KINDS)
        made.append(model.random_layer(kind, model.pick(*[small[-1]] * 6, model.pick(*small))))
    return model, model.save(path, *dict.fromkeys([made[-1], model.pick(made[-1], *made[1:])]))
