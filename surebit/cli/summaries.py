"""Results as text for people."""

from collections.abc import Iterable
from pathlib import Path

from rich.console import Console
from rich.table import Column, Table

from ..codegen.c_files import CModel
from ..codegen.program import LayerInfo
from ..numerics.bounds import bits_needed
from ..run.bench import BenchReport
from ..run.check import CheckReport


def _show(*parts: Table | str) -> None:
    # Wide enough that no figure is ever cut short; and paths and names are never read as markup.
    console = Console(width=200, markup=False, emoji=False, highlight=False, soft_wrap=True)
    for part in parts:
        console.print(part)


def _table(left: list[str], right: list[str], rows: Iterable[list[str]]) -> Table:
    table = Table(*left, *(Column(title, justify="right") for title in right), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    return table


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


def show_compiled(model: CModel, folder: Path) -> None:
    assembly = f" and at most {model.assembly_bytes:,} of assembly" if model.assembly_bytes else ""
    _show(
        _table(
            ["Layer", "Operator", "Output"], ["Proven accumulator", "Bits", "Width"], map(_compiled_row, model.layers)
        ),
        f"\nFlash: {model.constant_bytes:,} bytes of constants{assembly}, plus the C (`surebit bench` measures it all)",
        f"RAM:   {model.arena_bytes:,} bytes of arena, plus the stack",
        f"Wrote {', '.join(model.files)} to {folder}",
    )


def show_check(report: CheckReport) -> None:
    passed = f"{report.layers} layers and the shipped build equal the reference on {report.samples} samples"
    _show(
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
    _show(
        _table(["Layer", "Operator"], ["Cycles", "Share", "Cycles/MAC", "Hot loop bytes"], rows),
        f"\nTotal: {report.cycles:,} modelled cycles on a {report.core} with no wait states (not a board's figure)",
        f"Flash: {report.flash_bytes:,} bytes",
        f"RAM:   {report.ram_bytes:,} bytes, plus {report.stack_bytes:,} of stack",
        f"Target {report.target}, built with {report.compiler}",
    )
