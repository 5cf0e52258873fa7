import json

import numpy as np
import pytest
from random_models import random_graph
from support import answers, cli, one_dense, stored_vectors
from tflite_writer import ModelWriter

import surebit
from surebit.audit.analysis import exact_ratio
from surebit.ops.layer_view import Layers
from surebit.ops.ranges import Ranges
from surebit.options import ROUNDINGS
from surebit.passes import contract_pipeline
from surebit.proof.error_bound import error_bound
from surebit.proof.subset_sum import counts_summing_to
from surebit.proof.witnesses import weighted_layers


def test_the_json_has_a_row_for_each_operator_of_the_file(example, tmp_path):
    result = cli("analyze", example, "--json", "--target", "cortex-m4", "--witnesses", tmp_path / "w.npz")
    layers, saved = json.loads(result.stdout)["layers"], np.load(tmp_path / "w.npz")
    assert [layer["index"] for layer in layers] == list(range(len(layers)))
    assert all((layer["accumulator"] is None) == (layer["kind"] in ("RESHAPE", "MAX_POOL_2D")) for layer in layers)
    assert layers[0]["accumulator"]["max"] == max(channel["accumulator"]["max"] for channel in layers[0]["channels"])
    assert saved["layer0_min"].shape == surebit.compile(example).inputs[0].shape


def test_an_operator_of_several_layers_lists_the_channels_of_each(shared):
    (phases,) = surebit.analyze(surebit.compile(shared / "cases" / "transpose_conv.tflite")).layers
    assert phases.accumulator.max == max(channel.accumulator.max for channel in phases.channels)
    lstm = surebit.analyze(surebit.compile(shared / "models" / "tflm_mnist_lstm.tflite")).layers[0]
    assert len(lstm.channels) == 2 * 4 * 20


def test_the_text_names_a_wrap_and_shows_channels(path):
    text = cli("analyze", one_dense(path, [[127, 127], [1, 1]], [2**30, 0], ratio=3.0), "--channels").stdout
    assert "channel 1" in text and "1 of 2 channels: the sum is shifted left" in text and "4,295,226,376" in text


def test_witnesses_replace_no_foreign_file(example, tmp_path):
    np.savez(tmp_path / "mine.npz", x=1)
    assert cli("analyze", example, "--witnesses", tmp_path / "mine.npz").exit_code == 2
    assert [cli("analyze", example, "--witnesses", tmp_path / "new.npz").exit_code for _ in range(2)] == [0, 0]


def test_a_pruned_channel_has_bounds_but_no_width(path):
    writer = ModelWriter()
    x = writer.dense(writer.input((1, 2), 1.0, 0), np.array([[100, 100], [1, 2]]), 1 / 8, None, (1.0, 0))
    writer.dense(x, np.array([[0, 1]]), 1 / 4, None, (1.0, 0))
    layer = surebit.analyze(surebit.compile(writer.save(path))).layers[0]
    unread, read = (channel.accumulator for channel in layer.channels)
    assert (unread.min, unread.width, layer.accumulator.min) == (-25600, None, -25600)
    assert read.headroom == layer.accumulator.headroom == read.width - 10


def test_witnesses_reach_the_bounds_and_keep_to_the_inputs_range(path):
    for seed in range(25):
        main = surebit.load(random_graph(path, seed)[1])["main"]
        ranges = Ranges(main)
        for maker in weighted_layers(main):
            head, witnesses = maker.view.head, maker.extremes()
            low, high = (each.results()[0] for each in witnesses)
            assert (low.min(), high.max()) == ranges[head.var].bounds.extremes, seed
            codes = ranges[head.args[0]].bounds
            assert all(((codes.low <= x.values) & (x.values <= codes.high)).all() for x in witnesses + maker.edges())


def test_edges_lie_on_both_sides_of_a_step(path):
    main = surebit.load(one_dense(path, [101, -37, 64, 15], None, 0, 1 / 64))["main"]
    (maker,) = weighted_layers(main)
    sums = [x.results()[0].item() for x in maker.edges()]
    assert sums == [-32, -31, 30, 31, -8160, -8159, 8094, 8095]


def test_counts_reach_nearly_every_sum_and_never_pass_it():
    rng, reached = np.random.default_rng(0), 0
    for _ in range(200):
        sizes, limits = rng.integers(0, 128, 9), rng.integers(0, 256, 9)
        target = int(rng.integers(sizes @ limits))
        counts = counts_summing_to(target, sizes, limits)
        assert ((counts >= 0) & (counts <= limits)).all() and target - 128 < counts @ sizes <= target
        reached += counts @ sizes == target
    assert reached > 190


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_the_error_bound_holds_and_is_nearly_reached(path, rounding):
    writer, scales = ModelWriter(), np.geomspace(0.0003, 3, 12)
    writer.dense(writer.input((1, 2), 0.11, 3), np.full((12, 2), 127), scales, None, (0.13, -20))
    main = contract_pipeline(surebit.Options(rounding=rounding))(surebit.load(writer.save(path)))["main"]
    layers = Layers(main)
    (view,) = layers
    ratio, total = exact_ratio(view, layers), Ranges(main)[view.head.var].bounds
    sums = np.arange(total.low[0], total.high[0] + 1)[:, None]
    codes = view.requantization.rescale(sums) - 20
    errors = (np.abs(codes + 20 - sums * ratio) * ((codes >= -128) & (codes <= 127))).max(0)
    slack = error_bound(view.requantization, ratio, total) - errors
    assert slack.min() > -1e-12 and np.median(slack) < 0.01


@pytest.mark.parametrize(
    ("case", "low", "high", "bits", "wraps"),
    [
        ("range_fits_16_bits", -22950, 22950, 16, []),
        ("range_four_weights", -48705, 48705, 32, []),
        ("sum_16x8_no_bias", -517 * 127 * 2**15, 517 * 127 * 2**15, 64, ["sum"]),
        ("sum_last_safe", -66_311 * 32_385, 66_311 * 32_385, 32, []),
        ("sum_past_int32", -66_312 * 32_385, 66_312 * 32_385, 64, ["sum"]),
        ("sum_bias_past_int32", -2_147_513_675, 2_147_513_675, 64, ["sum"]),
        ("sum_expanded_form", -150_000 * 32_385, 150_000 * 32_385, 64, ["sum", "expanded form"]),
    ],
)
def test_the_public_cases(shared, case, low, high, bits, wraps):
    model = surebit.compile(shared / "cases" / f"{case}.tflite", "host")
    layer, (samples, expected) = surebit.analyze(model).layers[0], stored_vectors(shared / "cases" / f"{case}.tflite")
    assert (layer.accumulator.min, layer.accumulator.max, layer.accumulator.bits) == (low, high, bits)
    assert [wrap.cause for wrap in layer.int32_wraps] == wraps
    assert np.array_equal(answers(model, samples), expected)
