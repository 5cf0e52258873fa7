"""`surebit project`: a client for microTVM's Project API."""

import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..boards import SILENT_SECONDS
from ..project import STEP_SECONDS
from .board_flags import BOARD_HELP, Board
from .shared import reporting_errors

if TYPE_CHECKING:
    from ..project.client import Project

app = typer.Typer(
    help="Create, build, flash and run firmware projects, from our templates or from microTVM's.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Folder = Annotated[Path, typer.Argument(help="The project's folder.", metavar="DIR", show_default=False)]
Settings = Annotated[
    list[str] | None,
    typer.Option("--option", "--project-option", metavar="NAME=VALUE", help="One of the template's own options."),
]
Timeout = Annotated[float, typer.Option(min=0.1, max=86_400, help="Give up after this many seconds.")]


def _open(folder: Path, settings: list[str] | None, timeout: float = STEP_SECONDS) -> "Project":
    from ..project.client import Project

    if bad := [text for text in settings or () if "=" not in text]:
        raise typer.BadParameter(f"{bad[0]!r} is not NAME=VALUE", param_hint="--option")
    return Project(folder, dict(text.split("=", 1) for text in settings or ()), timeout)


@app.command()
def create(
    archive: Annotated[Path, typer.Argument(help="From `surebit compile --format mlf`.", metavar="MODEL.tar")],
    folder: Annotated[Path, typer.Argument(help="A new folder for the project.", metavar="DIR")],
    board: Board = None,
    template: Annotated[
        Path | None, typer.Option("--template", "--template-dir", metavar="DIR", help="A Project API template.")
    ] = None,
    crt_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="TVM 0.18's standalone_crt, for a template that copies it.")
    ] = None,
    option: Settings = None,
    timeout: Timeout = STEP_SECONDS,
) -> None:
    """Make a project from an archive, for one of our boards or from your own template."""
    from ..boards.template import write_template

    if (board is None) == (template is None):
        raise typer.BadParameter("give either --board or --template")
    with reporting_errors(), tempfile.TemporaryDirectory() as work:
        source = template or Path(work, "template")
        if board is not None:
            write_template(board, source)
        with _open(source, option, timeout) as maker:
            maker.generate(archive, folder, crt_dir)
    typer.echo(f"Created {folder}")


@app.command()
def build(folder: Folder, option: Settings = None, timeout: Timeout = STEP_SECONDS) -> None:
    """Compile and link the firmware."""
    with reporting_errors(), _open(folder, option, timeout) as project:
        project.build()
    typer.echo(f"Built {folder}")


@app.command()
def flash(folder: Folder, option: Settings = None, timeout: Timeout = STEP_SECONDS) -> None:
    """Put the firmware on the board."""
    with reporting_errors(), _open(folder, option, timeout) as project:
        project.flash()
    typer.echo(f"Flashed {folder}")


@app.command()
def run(
    folder: Folder,
    send: Annotated[str, typer.Option(metavar="TEXT", help="Send this to the firmware first.")] = "",
    until: Annotated[str, typer.Option(metavar="TEXT", help="Stop at this text, and fail if it never comes.")] = "",
    option: Settings = None,
    timeout: Annotated[float, typer.Option(min=0.1, max=86_400, help="Listen this many seconds.")] = SILENT_SECONDS,
) -> None:
    """Show what the flashed firmware says."""
    from ..boards.console import console_output

    with reporting_errors(), _open(folder, option) as project:
        for data in console_output(project, timeout, send.encode(), until.encode()):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()


@app.command()
def options(folder: Annotated[Path, typer.Argument(help="A template or a project.", metavar="DIR")]) -> None:
    """List the options that a template or a project takes."""
    with reporting_errors(), _open(folder, None) as project:
        for option in project.info.project_options:
            values = "|".join(map(str, option.choices)) if option.choices else option.type.upper()
            default = "" if option.default is None else f" [default: {option.default}]"
            needed = f" [needed by {', '.join(option.required)}]" if option.required else ""
            typer.echo(f"{option.name}={values}\n    {option.help or ''}{default}{needed}")


@app.command()
def template(
    board: Annotated[str, typer.Argument(help=BOARD_HELP, show_default=False)],
    folder: Annotated[Path, typer.Argument(help="A new folder for the template.", metavar="DIR")],
) -> None:
    """Write one of our templates out, to change it or to use it with TVM's own client."""
    from ..boards.template import write_template

    with reporting_errors():
        write_template(board, folder)
    typer.echo(f"Wrote the template {folder}")
