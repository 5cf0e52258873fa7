"""Readers that turn model files into Relax modules of surebit's integer operators."""

from os import PathLike

from tvm import IRModule

from ..errors import SurebitError
from ..ops.interface import SOURCE_DIGEST
from ..options import DEFAULTS, Options
from .model_file import read_model_file
from .tflite_import import import_tflite

# An attribute of `main`: "tflite" or "onnx", if it came from a file.
SOURCE_FORMAT = "surebit.source_format"


def load(path: str | PathLike[str], options: Options = DEFAULTS) -> IRModule:
    """A model file of any format, as the function `main`. Of the options, `input_shape` and `rounding` matter here."""
    file = read_model_file(path)
    try:
        if file.format != "tflite":
            raise SurebitError("the file is an ONNX model; convert it to TFLite")
        function = import_tflite(file.data, options)
    except SurebitError as error:
        raise SurebitError(f"{path}: {error}") from error
    return IRModule({"main": function.with_attr({SOURCE_DIGEST: file.digest, SOURCE_FORMAT: file.format})})


from_tflite = load

__all__ = ["SOURCE_FORMAT", "from_tflite", "load"]
