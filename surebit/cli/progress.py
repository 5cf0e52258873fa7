"""Progress on standard error: a bar on a terminal, and an occasional line in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import rich.progress
from rich.console import Console

from ..run import Progress

_SECONDS_BETWEEN_LINES = 5


@contextmanager
def progress_display() -> Iterator[Progress]:
    console, last_line = Console(stderr=True), time.monotonic()

    def log(activity: str, done: int, total: int) -> None:
        nonlocal last_line
        if time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            console.print(f"{activity}: {done:,} of {total:,}" if total else activity)
            last_line = time.monotonic()

    if not console.is_terminal:
        yield log
        return
    columns = (
        rich.progress.TextColumn("{task.description}"),
        rich.progress.BarColumn(),
        rich.progress.TimeElapsedColumn(),
    )
    with rich.progress.Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda activity, done, total: bar.update(task, description=activity, completed=done, total=total or None)
