"""Makes stripes.tflite, which tells which of four ways the stripes in a noisy 24x24 image run.

Its filters are seeded random numbers; only its last layer is fitted, by least squares, to images drawn here.
"""

import tempfile
from pathlib import Path

import numpy as np
from tflite_writer import ModelWriter

import surebit
from surebit.ops.reference import run_reference

SIZE, CLASSES, RELU = 24, 4, (1 / 64, -128)
rng = np.random.default_rng(0)


def draw(count):
    labels = np.arange(count) % CLASSES
    angle = (labels * np.pi / CLASSES + rng.normal(0, 0.1, count))[:, None, None]
    y, x = np.mgrid[:SIZE, :SIZE]
    phase = (y * np.cos(angle) + x * np.sin(angle)) * rng.uniform(0.6, 1.4, angle.shape) + rng.uniform(
        0, 7, angle.shape
    )
    codes = np.clip(70 * np.sin(phase) + rng.normal(0, 25, phase.shape), -128, 127)
    return codes.astype(np.int8).reshape(count, 1, SIZE, SIZE, 1), labels


def quantized(weights, axis):
    """Int8 weights and one scale for each channel along the axis."""
    scales = np.abs(weights).max(tuple(i for i in range(weights.ndim) if i != axis), keepdims=True) / 127
    return np.rint(weights / scales), scales.ravel()


def random_conv(model, x, shape, out=RELU, activation="RELU", depthwise=False, **options):
    terms = np.prod(shape[1:3]) * (1 if depthwise else shape[3])
    weights, scales = quantized(rng.normal(0, (2 / terms) ** 0.5, shape), 3 if depthwise else 0)
    bias = np.rint(rng.normal(0, 0.05, len(scales)) / (x.scale * scales))
    return model.conv(x, weights, scales, bias, out, activation=activation, depthwise=depthwise, **options)


def answers(path, images):
    main = surebit.from_tflite(path)["main"]
    return np.array([run_reference(main, [image]).outputs[0].ravel() for image in images], np.float64)


def main():
    model = ModelWriter()
    first = random_conv(model, model.input((1, SIZE, SIZE, 1), 1 / 128, 0, "image"), (16, 3, 3, 1))
    pooled = model.pool("MAX", first, (2, 2), (2, 2))
    branch = random_conv(model, pooled, (1, 3, 3, 16), depthwise=True)
    branch = random_conv(model, branch, (16, 1, 1, 16), (1 / 32, 0), "NONE")
    deep = random_conv(model, model.add(pooled, branch, RELU, "RELU"), (32, 3, 3, 16), stride=(2, 2))
    features = model.reshape(model.pool("AVERAGE", deep, (6, 6), (6, 6)), (1, 32))

    images, labels = draw(800)
    with tempfile.TemporaryDirectory() as folder:
        real = (answers(model.save(Path(folder, "features.tflite")), images) - features.zero_point) * features.scale
    design = np.column_stack([real, np.ones(len(real))])
    fit = np.linalg.solve(design.T @ design + 0.1 * np.eye(33), design.T @ (8 * np.eye(CLASSES)[labels] - 4))
    weights, scales = quantized(fit[:-1].T, 0)
    scores = model.softmax(
        model.dense(features, weights, scales, np.rint(fit[-1] / (features.scale * scales)), (1 / 16, 0))
    )
    scores.name = "probabilities"
    path = model.save(Path(__file__).with_name("stripes.tflite"))

    images, labels = draw(200)
    print(f"{path.name}: {np.mean(answers(path, images).argmax(1) == labels):.1%} right on 200 fresh images")


if __name__ == "__main__":
    main()
