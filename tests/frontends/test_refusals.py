import numpy as np
import pytest
from support import cli, one_dense
from tflite_writer import ModelWriter, Tensor

import surebit


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("cut_short.tflite", "damaged or cut short"),
        ("empty.tflite", "is empty"),
        ("lfs_pointer.tflite", "git lfs pull"),
        ("mlonmcu_catdog_hybrid.tflite", "float32; convert the model"),
        ("mlperf_ic_float.tflite", "float32; convert the model"),
        ("nan_scale.tflite", "layer 0 (CONV_2D): tensor 't3' has the scale nan"),
        ("person_detect_vela.tflite", "ethos-u"),
        ("tensor_too_large.tflite", "too large"),
        ("weights_too_short.tflite", "holds 135 bytes"),
    ],
)
def test_public_refusals(shared, tmp_path, name, cause):
    result = cli("compile", shared / "refusals" / name, "-o", tmp_path / "out")
    assert result.exit_code == 2 and cause in result.stderr and result.stderr.count("\n") == 1
    assert not (tmp_path / "out").exists()


def test_all_unsupported_operators_are_listed_at_once(path):
    model = ModelWriter()
    x = model.input((1, 4), 1.0, 0)
    for kind in ("COS", "RESHAPE", "FLOOR", "COS"):
        x = model.layer(kind, [x], Tensor((1, 4), 1.0, 0))
    with pytest.raises(surebit.SurebitError, match=r"COS \(layers 0, 3\); FLOOR \(layer 2\)"):
        surebit.compile(model.save(path))


@pytest.mark.parametrize(
    ("tensor", "field", "value", "cause"),
    [
        (0, "scale", 0.0, "scale 0.0"),
        (0, "scale", None, "one scale"),
        (0, "zero_point", 128, "zero point 128"),
        (0, "shape", (1, 3, 3, 3), "do not suit 3 input channels"),
        (0, "shape", (3, 3, 2), "4 dimensions"),
        (1, "scale", [1.0, -1.0], "scale -1.0"),
        (1, "scale", [1.0] * 3, "each of its 2 output channels"),
        (1, "scale", 1e30, "multiplier 1e"),
        (1, "zero_point", 1, "zero point other than 0"),
        (1, "data", None, "must be constant"),
        (3, "scale", np.inf, "scale inf"),
        (3, "shape", (1, 2, 2, 2), "the file says"),
    ],
)
def test_an_impossible_tensor_is_named_with_its_layer(path, tensor, field, value, cause):
    model = ModelWriter()
    model.conv(model.input((1, 3, 3, 2), 1.0, 0), np.ones((2, 1, 1, 2)), 1.0, [0, 0], (1.0, 0))
    setattr(model.tensors[tensor], field, value)
    with pytest.raises(surebit.SurebitError, match=rf"layer 0 \(CONV_2D\): .*{cause}"):
        surebit.compile(model.save(path))


def test_a_missing_file_and_a_folder(tmp_path):
    for path in (tmp_path / "absent.tflite", tmp_path):
        with pytest.raises(surebit.SurebitError, match="cannot read the file"):
            surebit.compile(path)


def test_a_damaged_file_compiles_or_is_refused(path):
    whole, rng, refused = one_dense(path, [[1, 2], [3, 4]], [5, 6]).read_bytes(), np.random.default_rng(0), 0
    for _ in range(400):
        data = np.frombuffer(whole, np.uint8).copy()
        data[rng.integers(len(data), size=2)] = rng.choice([0, 1, 127, 128, 255], 2)
        path.write_bytes(data.tobytes())
        try:
            surebit.compile(path)
        except surebit.SurebitError:
            refused += 1
    assert 50 < refused < 400
