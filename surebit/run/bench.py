"""Measures a model's C on a simulated core: modelled cycles, flash, RAM and stack."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..codegen.c_files import CModel
from ..targets import get_target
from ..targets.cortex_m4 import CORE as DEFAULT_CORE
from . import Progress, no_progress
from .profile import profile
from .samples import random_samples
from .simulator import Simulator
from .toolchain import Firmware, Toolchain

# Portable C lets the compiler merge its layers, which a profile has to tell apart. Tuned C already forbids that.
_KEEP_LAYERS_APART = "-DSUREBIT_FUNCTION=static __attribute__((noinline))"


@dataclass(frozen=True)
class LayerCost:
    index: int
    kind: str
    macs: int
    cycles: int
    hot_loop_bytes: int


@dataclass(frozen=True)
class BenchReport:
    """Cycles are modelled, with no wait states; they are not a board's. `ram_bytes` leaves out the stack."""

    target: str
    core: str
    compiler: str
    cycles: int
    flash_bytes: int
    ram_bytes: int
    stack_bytes: int
    layers: list[LayerCost]


def bench(
    model: CModel, *, cc: str | None = None, cflags: Sequence[str] = (), progress: Progress = no_progress
) -> BenchReport:
    """One inference on random input. C for a target with no core of its own is measured on the Cortex-M4."""
    toolchain, core = Toolchain(cc, tuple(cflags)), get_target(model.target).core or DEFAULT_CORE
    run, address_of_input, steps = f"{model.name}_run", f"{model.name}_input", len(model.layers)
    progress("Building", 0, steps)
    with tempfile.TemporaryDirectory() as folder:
        roots = [run, address_of_input, f"{model.name}_output"]
        simulator = Simulator(
            toolchain.build_image(Firmware(model, defines=(_KEEP_LAYERS_APART,)), Path(folder), core, roots)
        )
    ((_, sample),) = random_samples(model.inputs, np.random.default_rng(0), 1)
    for index, codes in enumerate(sample):
        simulator.write(simulator.call(address_of_input, index), codes.tobytes())
    costs = profile(simulator, core, run, model.layer_functions, lambda done: progress("Simulating", done, steps))
    return BenchReport(
        target=model.target,
        core=core.name,
        compiler=toolchain.describe(),
        cycles=sum(cost.cycles for cost in costs),
        flash_bytes=simulator.flash_bytes,
        ram_bytes=simulator.ram_bytes,
        stack_bytes=simulator.stack_bytes,
        layers=[
            LayerCost(layer.index, layer.kind, layer.macs, cost.cycles, cost.hot_loop_bytes)
            for layer, cost in zip(model.layers, costs, strict=False)
        ],
    )
