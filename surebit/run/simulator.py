"""Calls functions of a firmware image on a simulated Cortex-M core."""

from collections.abc import Callable
from pathlib import Path

import unicorn
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from unicorn import arm_const

from ..errors import SurebitError

_PAGE = 4096
_STACK_TOP, _STACK_BYTES, _STACK_PAINT = 0xA0000000, 64 * 1024, b"\xa5"
_BUFFERS = 0xB0000000
# Execution stops when a call returns to this address, in the page below the code.
_RETURN = 0x100
_TIME_LIMIT_SECONDS = 600


def _whole_pages(size: int) -> int:
    return -(-size // _PAGE) * _PAGE


class Simulator:
    """Code and constants are read-only, and nothing is mapped around RAM, so a stray access stops the run."""

    def __init__(self, image: Path) -> None:
        self._core = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS)
        self._core.ctl_set_cpu_model(arm_const.UC_CPU_ARM_CORTEX_M4)
        with image.open("rb") as file:
            elf = ELFFile(file)
            symbols = elf.get_section_by_name(".symtab").iter_symbols()
            self.functions = {s.name: s["st_value"] & ~1 for s in symbols if s["st_info"]["type"] == "STT_FUNC"}
            loaded = [section for section in elf.iter_sections() if section["sh_flags"] & SH_FLAGS.SHF_ALLOC]
            in_ram = [section for section in loaded if section["sh_flags"] & SH_FLAGS.SHF_WRITE]
            stored = [section for section in loaded if section["sh_type"] != "SHT_NOBITS"]
            self.flash_bytes, self.ram_bytes = (
                sum(section["sh_size"] for section in part) for part in (stored, in_ram)
            )
            flash_end = max(section["sh_addr"] + section["sh_size"] for section in loaded if section not in in_ram)
            self._core.mem_map(0, _whole_pages(flash_end), unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC)
            start = min(section["sh_addr"] for section in in_ram)
            self._map_ram(start, max(section["sh_addr"] + section["sh_size"] for section in in_ram) - start)
            for section in stored:
                self._core.mem_write(section["sh_addr"], section.data())
        self._map_ram(_STACK_TOP - _STACK_BYTES, _STACK_BYTES)
        self.write(_STACK_TOP - _STACK_BYTES, _STACK_PAINT * _STACK_BYTES)
        self._next_buffer = _BUFFERS

    def _map_ram(self, address: int, size: int) -> None:
        self._core.mem_map(address, _whole_pages(size), unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE)

    def buffer(self, size: int) -> int:
        """The address of new memory outside the image."""
        address, self._next_buffer = self._next_buffer, self._next_buffer + _whole_pages(size) + _PAGE
        self._map_ram(address, size)
        return address

    def read(self, address: int, size: int) -> bytes:
        return bytes(self._core.mem_read(address, size))

    def write(self, address: int, data: bytes) -> None:
        self._core.mem_write(address, data)

    @property
    def stack_bytes(self) -> int:
        """The most stack that any call so far has used."""
        return len(self.read(_STACK_TOP - _STACK_BYTES, _STACK_BYTES).lstrip(_STACK_PAINT))

    def on_block(self, listener: Callable[[unicorn.Uc, int, int, None], None]) -> None:
        """From now on, tells the listener the address and size of each straight run of code before it runs."""
        self._core.hook_add(unicorn.UC_HOOK_BLOCK, listener)
        self._core.ctl_flush_tb()

    def call(self, function: str, *args: int) -> int:
        for number, value in enumerate(args):
            self._core.reg_write(arm_const.UC_ARM_REG_R0 + number, value)
        self._core.reg_write(arm_const.UC_ARM_REG_SP, _STACK_TOP)
        self._core.reg_write(arm_const.UC_ARM_REG_LR, _RETURN | 1)
        try:
            self._core.emu_start(self.functions[function] | 1, _RETURN, _TIME_LIMIT_SECONDS * unicorn.UC_SECOND_SCALE)
        except unicorn.UcError as error:
            raise SurebitError(f"the simulated core faulted in {self._running()}: {error}") from error
        if self._core.reg_read(arm_const.UC_ARM_REG_PC) != _RETURN:
            raise SurebitError(f"the simulated core was still in {self._running()} after {_TIME_LIMIT_SECONDS} s")
        return self._core.reg_read(arm_const.UC_ARM_REG_R0)

    def _running(self) -> str:
        pc = self._core.reg_read(arm_const.UC_ARM_REG_PC)
        return max(
            ((start, name) for name, start in self.functions.items() if start <= pc), default=(0, "no function")
        )[1]
