"""Compares a model's C with the Python reference, layer by layer."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..compiler import CompiledModel
from ..errors import SurebitError
from ..ops.reference import run_reference
from . import Progress, no_progress
from .execute import execute
from .machines import Machine, machine_for
from .samples import extreme_samples, random_samples
from .user_inputs import Inputs, user_samples


@dataclass(frozen=True)
class Mismatch:
    """The first element that differs. `layer` is None if `tensor` is an output of the model."""

    build: str
    sample: str
    tensor: str
    layer: int | None
    element: tuple[int, ...]
    expected: int
    actual: int
    differing: int

    def __str__(self) -> str:
        return (
            f"{self.tensor} differs at element {list(self.element)} on the sample '{self.sample}': the reference has "
            f"{self.expected} and the {self.build} build has {self.actual} ({self.differing:,} elements differ)"
        )


@dataclass(frozen=True)
class CheckReport:
    target: str
    compiler: str
    samples: int
    layers: int
    passed: bool
    mismatch: Mismatch | None


def check(
    model: CompiledModel,
    *,
    inputs: Inputs | None = None,
    random: int = 8,
    seed: int = 0,
    cc: str | None = None,
    cflags: Sequence[str] = (),
    machine: Machine | None = None,
    progress: Progress = no_progress,
) -> CheckReport:
    """Runs two builds on given, extreme and random inputs: one that shows each layer, and the C as it is shipped.

    The reference runs the model before any optimization. `machine` takes the place of the target's simulator.
    """
    if random < 0 or seed < 0:
        raise SurebitError("the number of random samples and the seed may not be negative")
    machine, rng = machine or machine_for(model.target, cc, cflags), np.random.default_rng(seed)
    named = [] if inputs is None else user_samples(inputs, model.inputs)
    named += [*extreme_samples(model.inputs, rng), *random_samples(model.inputs, rng, random)]
    samples, mismatch = [sample for _, sample in named], None
    progress("Building", 0, len(named))
    with (
        closing(execute(model, samples, machine, True)) as traced,
        closing(execute(model, samples, machine, False)) as shipped,
    ):
        for done, ((name, sample), *answers) in enumerate(zip(named, traced, shipped, strict=True)):
            progress("Comparing", done, len(named))
            if mismatch := _compare(model, name, sample, *answers):
                break
    return CheckReport(model.target, machine.describe(), len(named), len(model.layers), mismatch is None, mismatch)


def _compare(
    model: CompiledModel, name: str, sample: list[NDArray], traced: list[NDArray], shipped: list[NDArray]
) -> Mismatch | None:
    reference = run_reference(model.source["main"], sample)
    layers = [
        (
            f"layer {layer.index} ({layer.kind})",
            layer.index,
            reference.layers[layer.index].reshape(layer.shape),
            layer.channels,
        )
        for layer in model.layers
    ]
    outputs = [(f"output {i}", None, values, None) for i, values in enumerate(reference.outputs)]
    for build, tensors, answers in (("traced", [*layers, *outputs], traced), ("shipped", outputs, shipped)):
        for (tensor, index, whole, channels), actual in zip(tensors, answers, strict=True):
            expected = whole if channels is None else whole[..., channels]
            if len(wrong := np.argwhere(expected != actual)):
                at = tuple(wrong[0].tolist())
                element = at if channels is None else (*at[:-1], channels[at[-1]])
                return Mismatch(build, name, tensor, index, element, int(expected[at]), int(actual[at]), len(wrong))
    return None
