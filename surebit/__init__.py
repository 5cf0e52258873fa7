"""surebit compiles quantized neural networks to bit-exact C for microcontrollers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import SurebitError
from .options import Options

if TYPE_CHECKING:
    from .codegen.c_files import emit_c
    from .compiler import CompiledModel, compile
    from .frontends import from_tflite
    from .run.bench import BenchReport, bench
    from .run.check import CheckReport, check

__all__ = [
    "BenchReport",
    "CheckReport",
    "CompiledModel",
    "Options",
    "SurebitError",
    "bench",
    "check",
    "compile",
    "emit_c",
    "from_tflite",
]

# TVM takes over a second to load, so each name is imported on first use and `surebit --help` does not wait.
_HOMES = {
    "BenchReport": ".run.bench",
    "CheckReport": ".run.check",
    "CompiledModel": ".compiler",
    "bench": ".run.bench",
    "check": ".run.check",
    "compile": ".compiler",
    "emit_c": ".codegen.c_files",
    "from_tflite": ".frontends",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
