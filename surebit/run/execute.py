"""Runs a model's C on samples, wherever its target runs."""

import math
import tempfile
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..codegen.c_files import CModel
from ..codegen.program import LayerInfo
from ..targets import get_target
from .simulator import Simulator
from .toolchain import Toolchain, run_tool

Sample = Sequence[NDArray[np.int8]]


def stored_shape(layer: LayerInfo) -> tuple[int, ...]:
    return layer.shape if layer.channels is None else (*layer.shape[:-1], len(layer.channels))


def execute(
    model: CModel, samples: Sequence[Sample], toolchain: Toolchain, traced: bool
) -> Generator[list[NDArray], None, None]:
    """For each sample, in one run of the program: every layer's output if `traced`, then the model's outputs."""
    shapes = [stored_shape(layer) for layer in model.layers if traced] + [port.shape for port in model.outputs]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    questions = [b"".join(tensor.tobytes() for tensor in sample) for sample in samples]
    defines = ["-DSUREBIT_TRACE=surebit_trace"] if traced else []
    run = _simulate if get_target(model.target).core else _run_here
    with tempfile.TemporaryDirectory() as folder:
        for answer in run(model, toolchain, Path(folder), defines, questions, int(ends[-1])):
            tensors = np.split(np.frombuffer(answer, np.int8), ends[:-1])
            yield [tensor.reshape(shape) for tensor, shape in zip(tensors, shapes, strict=True)]


def _run_here(
    model: CModel, toolchain: Toolchain, folder: Path, defines: list[str], questions: list[bytes], size: int
) -> Iterator[bytes]:
    program, samples, answers = toolchain.build_for_host(model, folder, defines), folder / "samples", folder / "answers"
    samples.write_bytes(b"".join(questions))
    run_tool([program, samples, str(len(questions[0])), answers, str(size)], "running the C")
    with answers.open("rb") as file:
        yield from (file.read(size) for _ in questions)


def _simulate(
    model: CModel, toolchain: Toolchain, folder: Path, defines: list[str], questions: list[bytes], size: int
) -> Iterator[bytes]:
    core = get_target(model.target).core
    assert core
    simulator = Simulator(toolchain.build_firmware(model, folder, defines, core, ["surebit_answer"]))
    sample, answer = simulator.buffer(len(questions[0])), simulator.buffer(size)
    for question in questions:
        simulator.write(sample, question)
        simulator.call("surebit_answer", sample, answer)
        yield simulator.read(answer, size)
