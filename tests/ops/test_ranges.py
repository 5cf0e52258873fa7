import numpy as np
from random_models import random_graph
from support import calls, noise, one_dense
from tflite_writer import ModelWriter

import surebit
from surebit import ops
from surebit.numerics.bounds import Bounds
from surebit.ops.graph import constant_of, nodes
from surebit.ops.ranges import Ranges


def sum_bounds(path):
    module = surebit.from_tflite(path)
    return Ranges(module["main"])[calls(module, ops.Conv2D)[-1].var].bounds


def test_bounds_come_from_the_weights(path):
    assert sum_bounds(one_dense(path, [127, -127, 64, -64])).extremes == (-48705, 48705)


def test_a_constant_channel_varies_at_the_border(path):
    model = ModelWriter()
    sevens = model.conv(model.input((1, 5, 5, 1), 1, 0), np.zeros((1, 1, 1, 1)), 1, [7], (1, 0))
    model.conv(sevens, np.ones((1, 3, 3, 1)), 1, None, (1, 0))
    assert sum_bounds(model.save(path)).extremes == (4 * 7, 9 * 7)


def test_no_value_leaves_its_bounds(path):
    for seed in range(30):
        model, _ = random_graph(path, seed)
        main = surebit.from_tflite(path)["main"]
        ranges = Ranges(main)
        for inputs in (noise(model.inputs), [np.where(x < 0, -128, 127) for x in noise(model.inputs)]):
            values = {param: x.astype(np.int64) for param, x in zip(main.params, inputs, strict=True)}
            for node in filter(lambda node: node.operator, nodes(main)):
                args = [values[arg] if arg in values else constant_of(arg) * np.int64(1) for arg in node.args]
                values[node.var] = node.operator.reference(*args)
                seen, proven = Bounds.of_values(values[node.var]), ranges[node.var].bounds
                assert (proven.low <= seen.low).all() and (seen.high <= proven.high).all(), (seed, node.var.name)
