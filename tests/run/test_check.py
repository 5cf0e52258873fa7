import json
from dataclasses import replace

import numpy as np
import pytest
from support import cli, one_dense
from tflite_writer import ModelWriter

import surebit


def edited(model, old, new):
    name = f"{model.name}.c"
    assert model.files[name].count(old) == 1
    return replace(model, files=model.files | {name: model.files[name].replace(old, new)})


def after_layer(model, position, statement):
    call = f"    {model.layer_functions[position]}(arena);\n"
    return edited(model, call, f"{call}{statement}\n")


def output_of(model, position):
    trace = model.files[f"{model.name}.c"].split(f"    SUREBIT_TRACE({model.layers[position].index}, &")[1]
    return f"(&{trace.split(',')[0]})"


@pytest.mark.parametrize("target", ["host", "cortex-m4"])
def test_names_the_first_layer_and_element_that_differ(example, target):
    model = surebit.compile(example, target)
    mismatch = surebit.check(after_layer(model, 2, f"{output_of(model, 2)}[(3 * 12 + 4) * 16 + 5] ^= 1;")).mismatch
    assert (mismatch.layer, mismatch.element, mismatch.differing) == (2, (0, 3, 4, 5), 1)
    assert mismatch.actual == mismatch.expected ^ 1 and "layer 2 (DEPTHWISE_CONV_2D)" in str(mismatch)


def test_an_element_is_named_by_its_channel_in_the_source_model(path):
    writer = ModelWriter()
    x = writer.dense(writer.input((1, 2), 1.0, 0), np.array([[0, 0], [1, 2], [3, 1]]), 1 / 8, None, (1.0, 0))
    writer.dense(x, np.ones((1, 3)), 1 / 4, None, (1.0, 0))
    model = surebit.compile(writer.save(path))
    assert surebit.check(after_layer(model, 0, f"{output_of(model, 0)}[1] ^= 1;")).mismatch.element == (0, 2)


def test_finds_a_fault_that_only_the_shipped_build_has(example):
    model = surebit.compile(example, "host")
    fault = f"#ifndef TRACED\n{output_of(model, -1)}[0] ^= 1;\n#endif"
    model = edited(after_layer(model, -1, fault), "#ifdef SUREBIT_TRACE\n", "#ifdef SUREBIT_TRACE\n#define TRACED\n")
    assert surebit.check(model).mismatch.build == "shipped"


def test_given_inputs_are_run(path, tmp_path):
    model = surebit.compile(one_dense(path, [[1, 2, 3]]))
    rare = "int rare = *(int8_t *)model_input(0) == 77;"
    call = f"    {model.layer_functions[0]}(arena);\n"
    model = edited(model, call, f"{rare}\n{call}{output_of(model, 0)}[0] ^= rare;\n")
    np.save(tmp_path / "inputs.npy", np.array([[0, 0, 0], [77, 0, 0]], np.int8))
    assert surebit.check(model).passed
    assert surebit.check(model, inputs=tmp_path / "inputs.npy").mismatch.sample == "given 1"


def test_a_crash_is_an_error_and_not_a_pass(example):
    for target in ("host", "cortex-m4"):
        with pytest.raises(surebit.SurebitError, match="faulted|running the C failed"):
            surebit.check(after_layer(surebit.compile(example, target), 0, "*(volatile int *)16 = 0;"))


def test_the_command_exits_non_zero_on_a_mismatch(example, monkeypatch):
    model = surebit.compile(example)
    monkeypatch.setattr(surebit, "compile", lambda *_, **__: after_layer(model, 0, f"{output_of(model, 0)}[0] ^= 1;"))
    result = cli("check", example, "--json")
    assert result.exit_code == 1 and json.loads(result.stdout)["mismatch"]["layer"] == 0
