"""The command that writes a page for a design review."""

from pathlib import Path
from typing import Annotated

import typer

import surebit

from ..options import Options
from ..output_folder import check_replaceable
from .compile_options import with_options
from .data_flags import Against, Calibration, DataValues, Labels, Overlap, ResetState, Threshold, given_inputs
from .shared import MISMATCH, Cc, Cflags, Model, Target, split_flags, working


@with_options
def report(
    model: Model,
    options: Options,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The HTML page.")],
    target: Target = "cortex-m4",
    data: Annotated[
        Path | None, typer.Option("--data", metavar="DATA", help="Test inputs, to add what `evaluate` finds.")
    ] = None,
    against: Against = None,
    labels: Labels = None,
    input_values: DataValues = None,
    calibration: Calibration = None,
    overlap: Overlap = "refuse",
    threshold: Threshold = None,
    reset_state: ResetState = False,
    cc: Cc = None,
    cflags: Cflags = "",
) -> None:
    """Write one offline page with a model's proofs, costs and quantization findings."""
    if not data and any(given is not None for given in (against, labels, input_values, calibration, threshold)):
        raise typer.BadParameter("--against, --labels, --input-values, --calibration and --threshold need --data")
    with working() as progress:
        check_replaceable(output)
        evaluation = None
        if data:
            evaluation = surebit.evaluate(
                model,
                surebit.InputFiles(data, input_values),
                against=against,
                labels=labels,
                calibration=given_inputs(calibration, input_values),
                overlap=overlap,
                threshold=threshold,
                reset_state=reset_state,
                options=options,
                progress=progress,
            )
        page = surebit.make_report(
            model, target, options, evaluation=evaluation, cc=cc, cflags=split_flags(cflags), progress=progress
        )
        page.write(output)
    verdict = page.review.verdict
    typer.echo("\n".join([verdict.headline, *(f"  {x.level}: {x.text}" for x in verdict.findings), f"Wrote {output}"]))
    if not verdict.passed:
        raise typer.Exit(MISMATCH)
