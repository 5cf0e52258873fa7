"""The user's own inputs, from arrays or from .npy and .npz files."""

import zipfile
import zlib
from collections.abc import Sequence
from os import PathLike

import numpy as np
from numpy.typing import NDArray

from ..errors import SurebitError
from ..numerics.quantization import INT8_MAX, INT8_MIN
from ..ops.interface import Port
from .samples import NamedSample

# A file, or one array for each of the model's inputs.
Inputs = str | PathLike[str] | NDArray | Sequence[NDArray]


def user_samples(inputs: Inputs, ports: Sequence[Port]) -> list[NamedSample]:
    """Integers are codes and floats are real values. An array may hold several samples along its first axis."""
    if isinstance(inputs, str | PathLike):
        try:
            return user_samples(_read(inputs, ports), ports)
        except SurebitError as error:
            raise SurebitError(f"{inputs}: {error}") from error
    arrays = [inputs] if isinstance(inputs, np.ndarray) else inputs
    if len(arrays) != len(ports):
        raise SurebitError(f"the model has {len(ports)} inputs, so it needs that many arrays, not {len(arrays)}")
    columns = [_codes(np.asarray(array), port) for array, port in zip(arrays, ports, strict=True)]
    if len({len(column) for column in columns}) > 1:
        raise SurebitError(f"the inputs have different numbers of samples: {[len(column) for column in columns]}")
    return [(f"given {number}", list(sample)) for number, sample in enumerate(zip(*columns, strict=True))]


def _read(path: str | PathLike[str], ports: Sequence[Port]) -> list[NDArray]:
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return [loaded]
        with loaded:
            return [loaded[name] for name in _names_in_archive(loaded.files, ports)]
    except OSError as error:
        raise SurebitError(f"cannot read the file: {error.strerror}") from error
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise SurebitError("the file is not a whole .npy or .npz file of numbers") from error


def _names_in_archive(present: list[str], ports: Sequence[Port]) -> list[str]:
    if len(present) == len(ports) == 1:
        return present
    numbered = ([f"{stem}{i}" for i in range(len(ports))] for stem in ("in", "arr_"))
    for names in ([port.name for port in ports], *numbered):
        if set(names) <= set(present):
            return names
    raise SurebitError(f"its arrays are {present}; name them {[port.name for port in ports]}, or in0, in1 and so on")


def _codes(array: NDArray, port: Port) -> NDArray[np.int8]:
    given, wanted = ([size for size in shape if size != 1] for shape in (array.shape, port.shape))
    if not array.size or (wanted not in (given, given[1:]) and [port.size] not in (given, given[1:])):
        raise SurebitError(
            f"an array has the shape {array.shape}, but input {port.name!r} needs samples of {port.shape}"
        )
    if array.dtype.kind == "f":
        if not np.isfinite(array).all():
            raise SurebitError(f"the values for input {port.name!r} include NaN or infinity")
        array = port.quantization.encode(array)
    elif array.dtype.kind != "i" or array.min() < INT8_MIN or array.max() > INT8_MAX:
        raise SurebitError(
            f"the {array.dtype} values for input {port.name!r} are not int8 codes; "
            "give signed integers from -128 to 127, or real values as floats"
        )
    return array.astype(np.int8).reshape(-1, *port.shape)
