"""Results as text for people."""

from collections.abc import Sequence
from pathlib import Path

from ..codegen.c_files import CModel
from ..codegen.program import LayerInfo
from ..formats.archive import c_prefix
from ..numerics.bounds import bits_needed
from ..run.bench import BenchReport
from ..run.check import CheckReport
from .text import show, table


def _compiled_row(layer: LayerInfo) -> list[str]:
    shape = "x".join(map(str, layer.shape)) + (f" ({len(layer.channels)} kept)" if layer.channels else "")
    if layer.accumulator is None:
        return [str(layer.index), layer.kind, shape]
    low, high = layer.accumulator
    return [
        str(layer.index),
        layer.kind,
        shape,
        f"[{low}, {high}]",
        str(bits_needed(low, high)),
        f"int{layer.accumulator_bits}",
    ]


def show_compiled(models: Sequence[CModel], format: str, output: Path) -> None:
    for number, model in enumerate(models):
        if len(models) > 1:
            show("\n" * bool(number) + f"Model {model.name}")
        _show_model(model)
    if format == "mlf":
        show(f"Wrote {output}, which has {', '.join(f'{c_prefix(model.name)}.h' for model in models)}")
    else:
        files = ", ".join(name for model in models for name in model.files)
        show(f"Wrote {files} to {output}" + ("" if format == "c" else f", with the files for {format}"))


def _show_model(model: CModel) -> None:
    assembly = f" and at most {model.assembly_bytes:,} of assembly" if model.assembly_bytes else ""
    show(
        table(
            ["Layer", "Operator", "Output"], ["Proven accumulator", "Bits", "Width"], map(_compiled_row, model.layers)
        ),
        f"\nFlash: {model.constant_bytes:,} bytes of constants{assembly}, plus the C (`surebit bench` measures it all)",
        f"RAM:   {model.arena_bytes:,} bytes of arena, plus the stack",
    )


def show_check(report: CheckReport) -> None:
    passed = f"{report.layers} layers and the shipped build equal the reference on {report.samples} samples"
    show(
        f"FAILED: {report.mismatch}" if report.mismatch else f"OK: {passed}",
        f"Target {report.target}, built with {report.compiler}",
    )


def show_bench(report: BenchReport) -> None:
    rows = (
        [
            *(str(layer.index), layer.kind, f"{layer.cycles:,}", f"{layer.cycles / report.cycles:.1%}"),
            *(f"{layer.cycles / layer.macs:.2f}" if layer.macs else "", f"{layer.hot_loop_bytes:,}"),
        ]
        for layer in report.layers
    )
    show(
        table(["Layer", "Operator"], ["Cycles", "Share", "Cycles/MAC", "Hot loop bytes"], rows),
        f"\nTotal: {report.cycles:,} modelled cycles on a {report.core} with no wait states (not a board's figure)",
        f"Flash: {report.flash_bytes:,} bytes",
        f"RAM:   {report.ram_bytes:,} bytes, plus {report.stack_bytes:,} of stack",
        f"Target {report.target}, built with {report.compiler}",
    )
