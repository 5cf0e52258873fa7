"""Builds generated C and runs it, on this computer or in a simulator."""

from collections.abc import Callable

# Told what is being done, how many steps of it are finished, and how many there are.
Progress = Callable[[str, int, int], None]


def no_progress(activity: str, done: int, total: int) -> None:
    """The default: work in silence."""
