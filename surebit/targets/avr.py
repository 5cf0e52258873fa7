"""The ATmega2560: 8-bit registers, so that every byte of a sum costs an instruction."""

from .target import Core, Memory, Target

AVR = Target(
    "avr",
    "ATmega2560, 24-bit sums and constants in program memory",
    Core("ATmega2560", "avr-gcc", ("-mmcu=atmega2560",), zig_flags=(), simulator=("simavr", "atmega2560"), timing=None),
    sum_widths=(16, 24, 32, 64),
    # `__flash` reaches the first 64 KiB, which the vectors share; a pointer difference has 16 bits.
    memory=Memory(ram_bytes=8192, constant_bytes=62 * 1024, array_bytes=2**15 - 1),
)
