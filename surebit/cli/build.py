"""The commands that make C and run it: compile, check and bench."""

from pathlib import Path
from typing import Annotated

import typer

import surebit

from ..formats import CMAKE_MODULE, FORMATS
from ..options import Options
from .compile_options import with_options
from .shared import MISMATCH, Cc, Cflags, Json, Model, Target, print_json, split_flags, working


@with_options
def compile(
    models: Annotated[
        list[Path], typer.Argument(help="Quantized model files.", metavar="MODEL...", show_default=False)
    ],
    options: Options,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the C; for mlf, the .tar file.")],
    target: Target = "generic",
    format: Annotated[str, typer.Option(help=f"One of {', '.join(FORMATS)}.")] = "c",
    name: Annotated[
        list[str] | None,
        typer.Option(
            help="Starts the C's names; give it once for each model. "
            "[default: from the file's name, or 'default' for one model as mlf]"
        ),
    ] = None,
    crt_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For mlf: add TVM 0.18's standalone_crt as runtime/.")
    ] = None,
    dump_ir: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the module after each pass here.")] = None,
) -> None:
    """Write C for a model, and show what is proven about each layer."""
    from ..formats.export import export
    from . import summaries

    with working():
        compiled = export(models, output, format, target, options, names=name or (), crt_dir=crt_dir, dump_ir=dump_ir)
    summaries.show_compiled(compiled, format, output)


def cmake_module() -> None:
    """Print the path of the CMake file that defines surebit_add_model."""
    typer.echo(CMAKE_MODULE.as_posix())


@with_options
def check(
    model: Model,
    options: Options,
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

    with working() as progress:
        compiled = surebit.compile(model, target, options)
        report = surebit.check(
            compiled, inputs=inputs, random=random, seed=seed, cc=cc, cflags=split_flags(cflags), progress=progress
        )
    (print_json if as_json else summaries.show_check)(report)
    if not report.passed:
        raise typer.Exit(MISMATCH)


@with_options
def bench(
    model: Model,
    options: Options,
    target: Target = "cortex-m4",
    cc: Cc = None,
    cflags: Cflags = "",
    as_json: Json = False,
) -> None:
    """Measure modelled cycles, flash, RAM and stack on a simulated core."""
    from . import summaries

    with working() as progress:
        report = surebit.bench(
            surebit.compile(model, target, options), cc=cc, cflags=split_flags(cflags), progress=progress
        )
    (print_json if as_json else summaries.show_bench)(report)
