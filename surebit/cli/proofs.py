"""The commands that an engineer signs off with: analyze, verify, diff and vectors."""

from pathlib import Path
from typing import Annotated

import typer

import surebit

from ..options import Options
from .compile_options import with_options
from .data_flags import Inputs, InputValues, Seed, given_inputs
from .shared import MISMATCH, Json, Model, Target, print_json, working

_SIDE = (
    "A rounding contract (see --rounding of `compile`), or an installed runtime: runtime:tflite-micro, runtime:litert, "
    "runtime:litert-optimized, runtime:litert-reference or runtime:onnxruntime."
)


@with_options
def analyze(
    model: Model,
    options: Options,
    target: Target = "generic",
    channels: Annotated[bool, typer.Option("--channels", help="Show a row for each channel too.")] = False,
    witnesses: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the layer input that reaches each bound, as .npz.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show each layer's proven range, width, saturation and error bound."""
    from . import proof_summaries

    with working():
        compiled = surebit.compile(model, target, options)
        report = surebit.analyze(compiled)
        if witnesses:
            surebit.witnesses(compiled, witnesses)
    if as_json:
        print_json(report)
    else:
        proof_summaries.show_analysis(report, channels, witnesses)


def verify(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that `compile` wrote.")],
    model: Model,
    as_json: Json = False,
) -> None:
    """Check a folder of C against its certificate and its model."""
    from . import proof_summaries

    with working():
        report = surebit.verify(folder, model)
    (print_json if as_json else proof_summaries.show_verify)(report)
    if not report.passed:
        raise typer.Exit(MISMATCH)


@with_options
def diff(
    model: Model,
    a: Annotated[str, typer.Argument(metavar="A", help=_SIDE)],
    b: Annotated[str, typer.Argument(metavar="B", help="Another contract or runtime.")],
    options: Options,
    inputs: Inputs = None,
    input_values: InputValues = None,
    random: Annotated[
        int | None, typer.Option(min=0, help="How many random samples to add. [default: 32, or 0 with --inputs]")
    ] = None,
    seed: Seed = 0,
    threshold: Annotated[float | None, typer.Option(help="Also list outputs that cross this real value.")] = None,
    exit_code: Annotated[bool, typer.Option("--exit-code", help="Exit with 1 if A and B differ.")] = False,
    as_json: Json = False,
) -> None:
    """Compare two rounding contracts, or a contract and an installed runtime."""
    from . import proof_summaries

    with working() as progress:
        report = surebit.diff(
            model,
            a,
            b,
            options=options,
            inputs=given_inputs(inputs, input_values),
            random=random,
            seed=seed,
            threshold=threshold,
            progress=progress,
        )
    (print_json if as_json else proof_summaries.show_diff)(report)
    if exit_code and not report.same:
        raise typer.Exit(MISMATCH)


@with_options
def vectors(
    model: Model,
    options: Options,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder for the files.")],
    name: Annotated[str | None, typer.Option(help="The name given to `compile`. [default: the file's name]")] = None,
    inputs: Inputs = None,
    input_values: InputValues = None,
    random: Annotated[int, typer.Option(min=0, help="How many random samples to add.")] = 2,
    seed: Seed = 0,
) -> None:
    """Write test vectors, and a C self-test that runs them on the device."""
    with working():
        made = surebit.vectors(
            model, options, name=name, inputs=given_inputs(inputs, input_values), random=random, seed=seed
        )
        made.write(output)
    typer.echo(f"Wrote {len(made.names)} vectors to {output} as {' and '.join(made.files)}")


COMMANDS = analyze, verify, diff, vectors
