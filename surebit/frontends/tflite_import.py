"""Builds the Relax module of a TFLite model."""

import hashlib
from collections import defaultdict
from os import PathLike
from pathlib import Path

from tvm import IRModule, relax

from ..errors import SurebitError
from ..ops.interface import SOURCE_DIGEST, SOURCE_OPERATORS, Port, with_ports
from ..ops.operator import shape_of
from .tflite_file import FileModel, FileTensor, read_model
from .tflite_layer import Layer, quantization_of
from .tflite_operators import CONVERTERS

MAX_FILE_BYTES = 256 * 2**20


def from_tflite(path: str | PathLike[str]) -> IRModule:
    """The model as the function `main`, which takes its inputs and returns a tuple of its outputs."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise SurebitError(f"the file is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        function = _import_model(read_model(data))
        return IRModule({"main": function.with_attr(SOURCE_DIGEST, hashlib.sha256(data).hexdigest())})
    except OSError as error:
        raise SurebitError(f"{path}: cannot read the file: {error.strerror}") from error
    except SurebitError as error:
        raise SurebitError(f"{path}: {error}") from error


def _refuse_unsupported_operators(model: FileModel) -> None:
    layers = defaultdict(list)
    for index, operator in enumerate(model.operators):
        if operator.kind not in CONVERTERS:
            layers[operator.kind].append(str(index))
    if layers:
        found = "; ".join(f"{kind} (layer{'s' * (len(at) > 1)} {', '.join(at)})" for kind, at in layers.items())
        raise SurebitError(f"unsupported operators: {found}. surebit compiles {', '.join(CONVERTERS)}")


def _port(tensor: FileTensor) -> Port:
    quantization = quantization_of(tensor)
    return Port(tensor.name, tensor.checked_shape(), quantization.scale, quantization.zero_point)


def _import_layer(layer: Layer) -> None:
    try:
        for tensor in (layer.input(0), layer.output):
            quantization_of(tensor)
            tensor.checked_shape()
        if layer.output in layer.computed:
            raise SurebitError(f"it writes {layer.output}, which already has a value")
        result = CONVERTERS[layer.operator.kind](layer)
        if shape_of(result) != layer.output.shape:
            raise SurebitError(f"its result has the shape {shape_of(result)}, but the file says {layer.output.shape}")
    except SurebitError as error:
        raise SurebitError(f"layer {layer.index} ({layer.operator.kind}): {error}") from error
    layer.computed[layer.output] = result


def _import_model(model: FileModel) -> relax.Function:
    _refuse_unsupported_operators(model)
    if not model.inputs or not model.outputs or len(set(model.inputs)) < len(model.inputs):
        raise SurebitError("the model needs at least one input and one output, and no input twice")
    params = [relax.Var(f"input{i}", relax.TensorType(x.checked_shape(), "int8")) for i, x in enumerate(model.inputs)]
    computed: dict[FileTensor, relax.Expr] = dict(zip(model.inputs, params, strict=True))
    bindings: list[relax.VarBinding] = []
    for index, operator in enumerate(model.operators):
        _import_layer(Layer(index, operator, bindings, computed))
    for tensor in model.outputs:
        if not isinstance(computed.get(tensor), relax.Var):
            raise SurebitError(f"no layer computes the model's output, {tensor}")
    results = relax.BlockBuilder().normalize(relax.Tuple([computed[tensor] for tensor in model.outputs]))
    outputs = relax.Var("outputs", results.ty)
    body = relax.SeqExpr([relax.DataflowBlock([*bindings, relax.VarBinding(outputs, results)])], outputs)
    function = relax.BlockBuilder().normalize(relax.Function(params, body, results.ty))
    function = with_ports(function.with_attr("global_symbol", "main"), "inputs", [_port(x) for x in model.inputs])
    function = with_ports(function, "outputs", [_port(tensor) for tensor in model.outputs])
    return function.with_attr(SOURCE_OPERATORS, [operator.kind for operator in model.operators])
