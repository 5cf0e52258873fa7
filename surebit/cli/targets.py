"""The command that lists the targets."""

from ..targets import TARGETS


def targets() -> None:
    """List the cores that surebit compiles for."""
    from .summaries import show, table

    rows = []
    for target in TARGETS.values():
        core = target.core
        counts_cycles = core is not None and (core.timing is not None or core.simulator[0] == "simavr")
        rows.append(
            [
                target.name,
                target.summary,
                core.simulator[0] if core else "this computer",
                "yes" if counts_cycles else "no",
            ]
        )
    show(table(["Target", "Code", "Checked in", "Cycles"], [], rows))
