"""Measures the public models beside CMSIS-NN, and rewrites their tables in docs/performance.md.

python benchmarks/models.py FOLDER [TABLE...], where FOLDER holds the models and baselines.tsv
"""

import csv
import functools
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from commands import cost
from tables import publish

import surebit
from surebit.targets import TARGETS

CORES = ["cortex-m0plus", "cortex-m3", "cortex-m4", "cortex-m55", "rv32imc"]
MODELS = ["mlperf_ad", "mlperf_ic", "mlperf_kws", "mlperf_sww", "mlperf_vww"]
FIT_THE_AVR = ["tflm_hello_world", "tflm_micro_speech", "mlperf_sww"]
RATIOS = ["Speed", "Worst model", "Flash", "RAM"]


class Cost(NamedTuple):
    cycles: int
    flash: int
    ram: int

    def against(self, peer):
        return peer.cycles / self.cycles, self.flash / peer.flash, self.ram / peer.ram


@functools.lru_cache(maxsize=len(MODELS))
def compiled(path, target, options):
    return surebit.compile(path, target, options)


@functools.cache
def measured(path, target, compiler, options):
    cc = TARGETS[target].core.gcc if compiler == "GCC" else None
    report = surebit.bench(compiled(path, target, options), cc=cc)
    return Cost(report.cycles, report.flash_bytes, report.ram_bytes + report.stack_bytes)


def ours(folder, model, target, compiler="GCC", **options):
    return measured(folder / f"{model}.tflite", target, compiler, surebit.Options(**options))


def baseline(folder, model, target):
    with (folder / "baselines.tsv").open() as file:
        rows = {(row["peer"], row["target"], row["model"]): row for row in csv.DictReader(file, delimiter="\t")}
    return Cost(*(int(rows["cmsis-nn", target, model][field]) for field in Cost._fields))


def times(*ratios):
    return [f"{ratio:.2f}x" for ratio in ratios]


def summary(folder, target, compiler="GCC", **options):
    ratios = [ours(folder, m, target, compiler, **options).against(baseline(folder, m, target)) for m in MODELS]
    speed, flash, ram = zip(*ratios, strict=True)
    return times(geometric_mean(speed), min(speed), geometric_mean(flash), geometric_mean(ram))


def cores(folder):
    yield ["Target", "Compiler", *RATIOS]
    for target in CORES:
        yield from ([f"`{target}`", compiler, *summary(folder, target, compiler)] for compiler in ("GCC", "clang"))


def models(folder):
    yield ["Model", "Cycles", "Flash bytes", "RAM bytes", "Speed", "Flash", "RAM"]
    for model in MODELS:
        own = ours(folder, model, "cortex-m4")
        yield [model, *(f"{n:,}" for n in own), *times(*own.against(baseline(folder, model, "cortex-m4")))]


def goals(folder):
    yield ["`--optimize`", *RATIOS]
    yield from ([f"`{goal}`", *summary(folder, "cortex-m4", optimize=goal)] for goal in ("speed", "size", "ram"))


def proofs(folder):
    yield ["Target", "Speed with `--no-proof-kernels`", "Gain from the proofs"]
    for target in CORES:
        gains = [ours(folder, m, target).against(ours(folder, m, target, proof_kernels=False))[0] for m in MODELS]
        yield [f"`{target}`", summary(folder, target, proof_kernels=False)[0], *times(geometric_mean(gains))]


def widths(folder):
    yield ["Model", "Cycles with 32 bits everywhere", "With proven widths", "Gain"]
    for model in FIT_THE_AVR:
        wide, proven = (ours(folder, model, "avr", min_accumulator_bits=bits).cycles for bits in (32, 16))
        yield [model, f"{wide:,}", f"{proven:,}", *times(wide / proven)]


def compiling(folder):
    yield ["Model", "`compile`", "Memory", "`check`", "Memory"]
    for model in MODELS:
        arguments = folder / f"{model}.tflite", "--target", "cortex-m4"
        with tempfile.TemporaryDirectory() as out:
            yield [model, *cost("compile", *arguments, "-o", out, runs=5), *cost("check", *arguments)]


TABLES = {table.__name__: table for table in (compiling, cores, models, goals, proofs, widths)}

if __name__ == "__main__":
    for name in sys.argv[2:] or TABLES:
        header, *rows = TABLES[name](Path(sys.argv[1]))
        publish(name, header, rows)
