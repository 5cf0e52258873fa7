import pytest
from random_models import KINDS, random_graph, side_by_side
from support import assert_equals_tflite_micro
from tflite_writer import ModelWriter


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
