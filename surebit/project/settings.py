"""The user's values for a template's options, checked against what its server declares."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from ..errors import SurebitError
from .protocol import ProjectOption

_TYPES = {"bool": bool, "int": int, "float": float}
# TVM's templates declare this as a string, and then read it as a list.
_LISTS = ("compile_definitions",)


def _typed(option: ProjectOption, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if option.name in _LISTS:
        return value.split()
    # TVM's Arduino template declares its `port` as an int, and takes a device's path.
    if option.type not in _TYPES or option.name == "port":
        return value
    try:
        return msgspec.convert(value, _TYPES[option.type], strict=False)
    except msgspec.ValidationError:
        raise SurebitError(f"the option {option.name} takes a value of type {option.type}, not {value!r}") from None


def settings_for(method: str, declared: Sequence[ProjectOption], given: Mapping[str, Any]) -> dict[str, Any]:
    """Every declared option gets a value, if only its default: templates count on that."""
    names = [option.name for option in declared]
    if unknown := [name for name in given if name not in names]:
        raise SurebitError(f"there is no option {unknown[0]!r}; the options are: {', '.join(names) or 'none'}")
    settings = {}
    for option in declared:
        value = settings[option.name] = _typed(option, given.get(option.name, option.default))
        choices = f"; choose from {', '.join(map(str, option.choices))}" if option.choices else ""
        if value is None and method in (option.required or ()):
            raise SurebitError(f"{method} needs the option {option.name}{choices}")
        if option.name in given and option.choices and value not in option.choices:
            raise SurebitError(f"the option {option.name} cannot be {value!r}{choices}")
    return settings
