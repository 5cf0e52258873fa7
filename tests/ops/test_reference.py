import numpy as np
import pytest
import tflite
from random_models import KINDS, random_graph, side_by_side
from support import noise, tflite_micro_tensors
from tflite_writer import ModelWriter

import surebit
from surebit.ops.interface import ports
from surebit.ops.reference import run_reference


def assert_equals_tflite_micro(path):
    main = surebit.from_tflite(path)["main"]
    inputs = noise(ports(main, "inputs"))
    theirs, graph = tflite_micro_tensors(path, inputs), tflite.Model.GetRootAs(path.read_bytes()).Subgraphs(0)
    trace = run_reference(main, inputs)
    for layer, ours in trace.layers.items():
        np.testing.assert_array_equal(ours.ravel(), theirs(graph.Operators(layer).Outputs(0)).ravel(), f"layer {layer}")
    for index, ours in enumerate(trace.outputs):
        np.testing.assert_array_equal(ours, theirs(graph.Outputs(index)))


@pytest.mark.parametrize("kind", KINDS)
def test_each_operator(path, kind):
    for seed in range(10):
        assert_equals_tflite_micro(side_by_side(path, kind, seed)[1])


def test_random_graphs(path):
    for seed in range(40):
        assert_equals_tflite_micro(random_graph(path, seed)[1])


@pytest.mark.parametrize(
    "name", ["mlperf_ad", "mlperf_ic", "mlperf_kws", "mlperf_sww", "mlperf_vww", "tflm_person_detect"]
)
def test_every_layer_of_public_models(shared, name):
    assert_equals_tflite_micro(shared / "models" / f"{name}.tflite")


@pytest.mark.parametrize("scale", [1e-6, 0.003, 0.06, 0.0625, 0.9, 40.0])
def test_softmax_over_many_rows(path, scale):
    model = ModelWriter()
    for depth in (2, 11, 300):
        model.softmax(model.input((6000 // depth, depth), scale, 3))
    assert_equals_tflite_micro(model.save(path, *(layer[2] for layer in model.layers)))
