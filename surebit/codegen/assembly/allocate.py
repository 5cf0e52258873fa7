"""Register allocation by linear scan. Lifetimes are intervals, so it succeeds whenever the scheduler did."""

from ...targets.target import InstructionSet
from .machine import Block, Register, lifetimes


def allocate(blocks: list[Block], arguments: list[Register], isa: InstructionSet) -> dict[Register, str]:
    spans = lifetimes(blocks, arguments)
    names = dict(zip(arguments, isa.argument_registers, strict=False))
    busy_until = dict.fromkeys(isa.registers, -1) | {name: spans[register][1] for register, name in names.items()}
    short_first = sorted(isa.registers, key=lambda name: name not in isa.short_registers)
    # Only a routine that needs nearly every register has to keep the short ones for its loads.
    crowded = _most_live(list(spans.values())) > len(isa.short_registers)
    for register, (first, last) in spans.items():
        if register not in names:
            order = reversed(short_first) if crowded and not register.prefers_short else short_first
            names[register] = next(name for name in order if busy_until[name] < first)
            busy_until[names[register]] = last
    return names


def _most_live(spans: list[list[int]]) -> int:
    live = most = 0
    for _, change in sorted([(first, 1) for first, _ in spans] + [(last + 1, -1) for _, last in spans]):
        live += change
        most = max(most, live)
    return most
