"""Measures a model's C on a simulated core: modelled cycles, flash, RAM and stack."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..codegen.c_files import CModel
from ..targets import get_target
from ..targets.cortex_m import CORTEX_M4
from ..targets.instruction_set import Timing
from . import Progress, no_progress
from .machines import simulate
from .profile import profile
from .samples import random_samples
from .toolchain import Firmware, Toolchain

# Portable C lets the compiler merge its layers, which a profile has to tell apart. Tuned C already forbids that.
_KEEP_LAYERS_APART = "-DSUREBIT_FUNCTION=static __attribute__((noinline))"
# Counting instructions is enough to find the hot loops.
_UNTIMED = Timing(len, jump_cycles=0)


@dataclass(frozen=True)
class LayerCost:
    index: int
    kind: str
    macs: int
    cycles: int | None
    hot_loop_bytes: int


@dataclass(frozen=True)
class BenchReport:
    """Cycles are modelled, with no wait states; they are not a board's. A core with no timing model has None.

    `ram_bytes` leaves out the stack.
    """

    target: str
    core: str
    compiler: str
    cycles: int | None
    flash_bytes: int
    ram_bytes: int
    stack_bytes: int
    layers: list[LayerCost]


def bench(
    model: CModel, *, cc: str | None = None, cflags: Sequence[str] = (), progress: Progress = no_progress
) -> BenchReport:
    """One inference on random input. C for a target with no core of its own is measured on the Cortex-M4."""
    toolchain, core = Toolchain(cc, tuple(cflags)), get_target(model.target).core or CORTEX_M4.core
    assert core
    run, address_of_input, steps = f"{model.name}_run", f"{model.name}_input", len(model.layers)
    progress("Building", 0, steps)
    firmware, roots = Firmware(model, defines=(_KEEP_LAYERS_APART,)), [run, address_of_input, f"{model.name}_output"]
    with simulate(firmware, toolchain, core, roots) as simulator:
        ((_, sample),) = random_samples(model.inputs, np.random.default_rng(0), 1)
        for index, codes in enumerate(sample):
            simulator.write(simulator.call(address_of_input, index), codes.tobytes())
        timing = core.timing or _UNTIMED
        costs = profile(simulator, timing, run, model.layer_functions, lambda done: progress("Simulating", done, steps))
        stack_bytes = simulator.stack_bytes
    return BenchReport(
        target=model.target,
        core=core.name,
        compiler=toolchain.describe(),
        cycles=sum(cost.cycles for cost in costs) if core.timing else None,
        flash_bytes=simulator.image.flash_bytes,
        ram_bytes=simulator.image.ram_bytes,
        stack_bytes=stack_bytes,
        layers=[
            LayerCost(layer.index, layer.kind, layer.macs, cost.cycles if core.timing else None, cost.hot_loop_bytes)
            for layer, cost in zip(model.layers, costs, strict=False)
        ],
    )
