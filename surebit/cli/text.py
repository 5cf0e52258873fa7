"""Lines and tables on standard output."""

from collections.abc import Iterable

from rich.console import Console
from rich.table import Column, Table


def show(*parts: Table | str) -> None:
    # Wide enough that no figure is ever cut short; and paths and names are never read as markup.
    console = Console(width=200, markup=False, emoji=False, highlight=False, soft_wrap=True)
    for part in parts:
        console.print(part)


def table(left: list[str], right: list[str], rows: Iterable[list[str]]) -> Table:
    """The columns in `left` are set flush left, and those in `right` flush right."""
    result = Table(*left, *(Column(title, justify="right") for title in right), box=None, pad_edge=False)
    for row in rows:
        result.add_row(*row)
    return result
