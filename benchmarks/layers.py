"""Times each kind of layer on awkward shapes with random weights, and rewrites its table in docs/performance.md.

python benchmarks/layers.py
"""

import math
import sys
import tempfile
from pathlib import Path

import numpy as np
from tables import publish

import surebit

sys.path.append(str(Path(__file__).resolve().parent.parent / "examples"))
from tflite_writer import ModelWriter

# The cycles of the instructions that one product needs at the least, with no load: MULS and ADDS; MLA; half of SMLAD;
# a sixteenth of VMLAVA; MUL and ADD.
LIMITS = {"cortex-m0plus": 2, "cortex-m3": 2, "cortex-m4": 0.5, "cortex-m55": 0.125, "rv32imc": 2}
CODES = 1 / 32, -128


def parameters(shape, outputs):
    """Weights spread as trained ones are, with scales under which few outputs saturate."""
    rng = np.random.default_rng(0)
    weights = rng.normal(0, 40, shape).round().clip(-127, 127).astype(int)
    scales = rng.uniform(0.005, 0.015, outputs) / math.sqrt(weights.size / outputs)
    return weights, scales, rng.integers(-2000, 2000, outputs), CODES


def conv(outputs, *taps, **options):
    return lambda m, x: m.conv(x, *parameters((outputs, *taps, x.shape[3]), outputs), activation="RELU", **options)


def depthwise(*taps, **options):
    options |= {"activation": "RELU", "depthwise": True}
    return lambda m, x: m.conv(x, *parameters((1, *taps, x.shape[3]), x.shape[3]), **options)


def dense(outputs):
    return lambda m, x: m.dense(x, *parameters((outputs, x.shape[-1]), outputs))


def pool(kind, size, stride, padding="VALID"):
    return lambda m, x: m.pool(kind, x, (size, size), (stride, stride), padding)


LAYERS = [
    ("Convolution 3x3 to 37", (14, 14, 23), conv(37, 3, 3)),
    ("Convolution 3x3 to 96", (7, 7, 112), conv(96, 3, 3)),
    ("Convolution 7x7 to 12, stride 2", (45, 45, 3), conv(12, 7, 7, stride=(2, 2))),
    ("Convolution 3x3 to 6", (28, 28, 1), conv(6, 3, 3)),
    ("Convolution 3x3 to 5", (4, 4, 3), conv(5, 3, 3)),
    ("Convolution 1x9 to 20", (1, 200, 6), conv(20, 1, 9)),
    ("Convolution 1x1 to 45", (19, 19, 9), conv(45, 1, 1)),
    ("Convolution 1x1 to 40", (10, 10, 144), conv(40, 1, 1)),
    ("Depthwise 3x3", (21, 21, 27), depthwise(3, 3)),
    ("Depthwise 3x3", (3, 3, 200), depthwise(3, 3)),
    ("Depthwise 5x5, stride 2", (30, 30, 40), depthwise(5, 5, stride=(2, 2))),
    ("Depthwise 13x1", (60, 1, 50), depthwise(13, 1, padding="VALID")),
    ("Depthwise 21x1, one output", (21, 1, 64), depthwise(21, 1, padding="VALID")),
    ("Dense to 77", (999,), dense(77)),
    ("Dense to 7", (19,), dense(7)),
    ("Add", (17, 17, 21), lambda m, x: m.add(x, m.input(x.shape, 0.0213742, 7), (0.0471385, -20))),
    ("Max pool 2x2", (26, 26, 12), pool("MAX", 2, 2)),
    ("Max pool 3x3, stride 2, padded", (25, 25, 22), pool("MAX", 3, 2, "SAME")),
    ("Average pool 7x7", (7, 7, 90), pool("AVERAGE", 7, 1)),
    ("Softmax", (100,), lambda m, x: m.softmax(x)),
]


def row(name, shape, layer):
    model = ModelWriter()
    layer(model, model.input((1, *shape), *CODES))
    with tempfile.TemporaryDirectory() as folder:
        path = model.save(Path(folder, "layer.tflite"))
        reports = [surebit.bench(surebit.compile(path, target)) for target in LIMITS]
    work = sum(each.macs for each in reports[0].layers) or math.prod(shape)
    return [name, "x".join(map(str, shape)), *(f"{report.cycles / work:.2f}" for report in reports)]


if __name__ == "__main__":
    limits = ["**Limit for a product on its own**", "", *map(str, LIMITS.values())]
    publish("layers", ["Layer", "Input", *(f"`{name}`" for name in LIMITS)], [limits, *(row(*each) for each in LAYERS)])
