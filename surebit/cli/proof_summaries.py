"""The results of analyze, verify and diff as text for people."""

from collections.abc import Iterator
from pathlib import Path

from ..audit.analysis import Analysis, ChannelAnalysis, LayerAnalysis
from ..audit.comparison import Differences, DiffReport
from ..audit.verification import VerifyReport
from .text import show, table

_FLIPS_SHOWN = 20


def _figures(of: LayerAnalysis | ChannelAnalysis) -> list[str]:
    if (total := of.accumulator) is None:
        return []
    ends = [end for end, saturates in (("low", of.saturates_low), ("high", of.saturates_high)) if saturates]
    return [
        f"[{total.types_min}, {total.types_max}]",
        f"[{total.min}, {total.max}]",
        str(total.bits_needed),
        f"int{total.width}" if total.width else "",
        "" if total.headroom is None else str(total.headroom),
        ", ".join(ends) or "never",
        "" if of.error_bound is None else f"{of.error_bound:.6f}",
    ]


def show_analysis(report: Analysis, channels: bool, witnesses: Path | None) -> None:
    def rows() -> Iterator[list[str]]:
        for layer in report.layers:
            yield [str(layer.index), layer.kind, *_figures(layer)]
            for number, channel in enumerate(layer.channels if channels else ()):
                yield ["", f"  channel {number}", *_figures(channel)]

    titles = ["Sum by types", "Sum by weights", "Bits", "Width", "Headroom", "Saturates", "Error in codes"]
    wraps = [
        f"  layer {layer.index}, {len(wrap.channels)} of {len(layer.channels)} channels: {wrap}"
        for layer in report.layers
        for wrap in layer.int32_wraps
    ]
    show(
        table(["Layer", "Operator"], titles, rows()),
        "",
        "An int32 engine, such as TFLite Micro, could wrap where this C does not:"
        if wraps
        else "No sum can wrap in an int32 engine either.",
        *wraps,
        *(f"Warning: {weak}" for weak in report.weak_channels),
        f"Wrote the layer inputs that reach these bounds to {witnesses}"
        if witnesses
        else "--witnesses FILE saves the layer inputs that reach these bounds; --channels shows each channel.",
    )


def show_verify(report: VerifyReport) -> None:
    passed = (
        f"OK: {', '.join(report.certificates)} matches the model and the C. The bounds of {report.claims} tensors were "
        "derived again, and compiling again gives the same files."
    )
    show(*([f"FAILED: {failure}" for failure in report.failures] or [passed]))


def _sizes(label: str, sizes: Differences) -> list[str]:
    return [
        label,
        repr(sizes.name)[1:-1],
        str(sizes.samples),
        f"{sizes.elements:,}",
        f"{sizes.largest:g}",
        f"{sizes.mean:.3g}",
    ]


def show_diff(report: DiffReport) -> None:
    if report.same:
        show(f"{report.a} and {report.b} agree in every layer and output on {report.samples} samples")
        return
    if first := report.first:
        place = f"layer {first.layer} ({first.kind}), element {list(first.element)}"
        show(f"First difference: {place}, sample '{first.sample}'")
        if first.accumulator is not None:
            show(f"  The accumulator is {first.accumulator}, which is the code {first.exact:.9g} before rounding")
        show(f"  {report.a} gives {first.a:g}; {report.b} gives {first.b:g}", "")
    rows = [_sizes(f"layer {layer.index}", layer) for layer in report.layers]
    rows += [_sizes(f"output {output.index}", output) for output in report.outputs]
    show(table(["Tensor", ""], [f"Samples of {report.samples}", "Elements", "Largest", "Mean"], rows), "")
    show(f"Decisions that flip: {len(report.flips) or 'none'}")
    for flip in report.flips[:_FLIPS_SHOWN]:
        place = f"sample '{flip.sample}', output {flip.output}{list(flip.element) if any(flip.element) else ''}"
        show(f"  {flip.decision} of {place}: {flip.a:g} under {report.a}, {flip.b:g} under {report.b}")
    if len(report.flips) > _FLIPS_SHOWN:
        show("  --json lists the rest")
