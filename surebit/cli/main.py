"""The commands and their options."""

import dataclasses
import json
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import surebit

from ..run import Progress
from ..targets import TARGETS

app = typer.Typer(
    help="Compile quantized neural networks to bit-exact C for microcontrollers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_MISMATCH, _BAD_INPUT = 1, 2

Model = Annotated[Path, typer.Argument(help="An int8 .tflite file.", metavar="MODEL", show_default=False)]
Target = Annotated[str, typer.Option(help=f"One of {', '.join(TARGETS)}.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Cc = Annotated[str | None, typer.Option(help="Your own GCC, such as arm-none-eabi-gcc, in place of the bundled clang.")]
Cflags = Annotated[str, typer.Option(help="More flags for the C compiler, after -O2.")]


@contextmanager
def _working() -> Iterator[Progress]:
    """Shows progress on standard error, and ends the command with one message if the input is bad."""
    from .progress import progress_display

    try:
        with progress_display() as progress:
            progress("Compiling", 0, 0)
            yield progress
    except surebit.SurebitError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(_BAD_INPUT) from None


def _split(cflags: str) -> list[str]:
    try:
        return shlex.split(cflags)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--cflags") from error


def _print_json(report: Any) -> None:
    typer.echo(json.dumps({"format_version": 1, **dataclasses.asdict(report)}, indent=2))


@app.command()
def compile(
    model: Model,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder for the C.")],
    target: Target = "generic",
    name: Annotated[str | None, typer.Option(help="Starts the C's names. [default: from the file's name]")] = None,
    dump_ir: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the module after each pass here.")] = None,
) -> None:
    """Write C for a model, and show what is proven about each layer."""
    from . import summaries

    with _working():
        compiled = surebit.compile(model, target, name=name, dump_ir=dump_ir)
        compiled.write(output)
    summaries.show_compiled(compiled, output)


@app.command()
def check(
    model: Model,
    target: Target = "host",
    inputs: Annotated[Path | None, typer.Option(metavar="FILE", help="Your own samples, as .npy or .npz.")] = None,
    random: Annotated[int, typer.Option(min=0, help="How many random samples to add.")] = 8,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the random samples.")] = 0,
    cc: Cc = None,
    cflags: Cflags = "",
    as_json: Json = False,
) -> None:
    """Build and run the C, and compare every layer with the Python reference."""
    from . import summaries

    with _working() as progress:
        compiled = surebit.compile(model, target)
        report = surebit.check(
            compiled, inputs=inputs, random=random, seed=seed, cc=cc, cflags=_split(cflags), progress=progress
        )
    (_print_json if as_json else summaries.show_check)(report)
    if not report.passed:
        raise typer.Exit(_MISMATCH)


@app.command()
def bench(
    model: Model, target: Target = "cortex-m4", cc: Cc = None, cflags: Cflags = "", as_json: Json = False
) -> None:
    """Measure modelled cycles, flash, RAM and stack on a simulated core."""
    from . import summaries

    with _working() as progress:
        report = surebit.bench(surebit.compile(model, target), cc=cc, cflags=_split(cflags), progress=progress)
    (_print_json if as_json else summaries.show_bench)(report)
