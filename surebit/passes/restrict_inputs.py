"""Clamps a model's inputs to stated ranges, so that later passes may rely on them."""

from collections.abc import Sequence
from numbers import Integral

import tvm
from tvm import relax

from ..errors import SurebitError
from ..numerics.quantization import INT8_MAX, INT8_MIN
from ..ops import Clamp, Operator
from ..ops.graph import Node, rewrite
from ..ops.interface import Port, ports


@relax.transform.function_pass(opt_level=0, name="surebit.RestrictInputs")
class RestrictInputs:
    """Takes one range for all inputs, or one for each. The clamp of input `i` becomes the layer `-1 - i`."""

    def __init__(self, ranges: Sequence[tuple[float, float]]) -> None:
        self.ranges = list(ranges)

    def transform_function(
        self, function: relax.Function, _: tvm.IRModule, __: tvm.transform.PassContext
    ) -> relax.Function:
        if not self.ranges:
            return function
        inputs = ports(function, "inputs")
        if len(self.ranges) not in (1, len(inputs)):
            raise SurebitError(f"the model has {len(inputs)} inputs, but {len(self.ranges)} input ranges are given")
        clamps = {}
        for i, (param, port) in enumerate(zip(function.params, inputs, strict=True)):
            low, high = _codes(self.ranges[i % len(self.ranges)], port)
            notes = {"layer": -1 - i, "kind": "INPUT_RANGE", "output_shape": port.shape, "scale": port.scale}
            # The builder binds a nested call once, however many operators share it.
            clamps[param] = param if (low, high) == (INT8_MIN, INT8_MAX) else Clamp(0, low, high)(param, **notes)

        def restricted(node: Node, operator: Operator, args: list[relax.Expr]) -> relax.Expr:
            return operator(*(clamps.get(arg, arg) for arg in args), **node.notes)

        return rewrite(function, restricted)


def _codes(ends: tuple[float, float], port: Port) -> list[int]:
    if not all(isinstance(end, Integral) for end in ends):
        return port.quantization.encode(ends).tolist()
    if min(ends) < INT8_MIN or max(ends) > INT8_MAX:
        raise SurebitError(
            f"the input range {ends[0]}:{ends[1]} is not within int8; write real values with a decimal point"
        )
    return [int(end) for end in ends]
