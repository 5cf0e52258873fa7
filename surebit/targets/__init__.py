"""The cores that surebit compiles for."""

from ..errors import SurebitError
from .cortex_m4 import CORTEX_M4
from .target import Target

TARGETS = {target.name: target for target in (Target("generic"), Target("host"), CORTEX_M4)}


def get_target(name: str) -> Target:
    if name not in TARGETS:
        raise SurebitError(f"unknown target {name!r}; choose from {', '.join(TARGETS)}")
    return TARGETS[name]
