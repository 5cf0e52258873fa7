"""The flags of the commands that can use a board."""

from typing import Annotated

import typer

from ..boards import BOARDS, SILENT_SECONDS

BOARD_HELP = f"One of {', '.join(BOARDS)}, or a board's .toml file."

Board = Annotated[str | None, typer.Option(help=BOARD_HELP)]
Port = Annotated[str | None, typer.Option(help="The board's serial port, if it is not its probe's own.")]
Probe = Annotated[str | None, typer.Option(metavar="ID", help="Part of the debug probe's ID, if there are several.")]
Timeout = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", help=f"How long the board may be silent. [default: {SILENT_SECONDS:g}]"),
]
