"""Replaces each layer by a call of a TIR kernel."""

import math
from dataclasses import asdict

import tvm
from tvm import ir, relax

from .. import ops
from ..codegen.kernels.kernel import Tuning
from ..codegen.layers import LayerLowering
from ..codegen.program import INPUT_RANGES, LAYER, LEADS, TARGET, LayerInfo
from ..ops.graph import Node, constant_of, nodes, rewrite
from ..ops.layer_view import Layers
from ..ops.operator import Summing, shape_of
from ..ops.ranges import Ranges
from ..options import DEFAULTS, Options
from ..targets import get_target
from ..targets.target import Target


@tvm.transform.module_pass(opt_level=0, name="surebit.LowerToKernels")
class LowerToKernels:
    """Lowers `main`. Kernels take flat tensors; reshapes stay, as views."""

    def __init__(self, target: str = "generic", options: Options = DEFAULTS) -> None:
        self.target, self.options = get_target(target), options

    def transform_module(self, module: tvm.IRModule, _: tvm.transform.PassContext) -> tvm.IRModule:
        main = relax.analysis.remove_all_unused(module["main"])
        lowering = _Lowering(main, self.target, self.options)
        main = relax.analysis.remove_all_unused(rewrite(main, lowering.lowered)).with_attr(TARGET, self.target.name)
        functions = dict(module.functions.items()) | lowering.functions | {module.get_global_var("main"): main}
        return tvm.IRModule(functions, module.attrs, module.global_infos)


def _macs(node: Node) -> int:
    is_conv = isinstance(node.operator, ops.Conv2D)
    return math.prod(shape_of(node.var)) * math.prod(shape_of(node.args[1])[1:]) if is_conv else 0


def _flat(tensor: relax.Expr) -> relax.Expr:
    values = constant_of(tensor)
    return ops.Reshape((math.prod(shape_of(tensor)),))(tensor) if values is None else relax.const(values.ravel())


class _Lowering:
    def __init__(self, main: relax.Function, target: Target, options: Options) -> None:
        convs = [node for node in nodes(main) if isinstance(node.operator, ops.Conv2D)]
        weights = sum(math.prod(shape_of(node.args[1])) for node in convs)
        reuse = sum(map(_macs, convs)) / max(weights, 1)
        self.ranges = Ranges(main)
        layers = Layers(main)
        lowering = LayerLowering(layers, self.ranges, Tuning.of(target, options, reuse))
        self.layers = {view.last.var: (view.head, lowering.lower(view)) for view in layers}
        self.functions: dict[ir.GlobalVar, ir.BaseFunc] = {}
        self.rewritten: dict[relax.Expr, relax.Expr] = {}
        self.count = 0

    def lowered(self, node: Node, operator: ops.Operator, args: list[relax.Expr]) -> relax.Expr | None:
        self.rewritten.update(zip(node.args, args, strict=True))
        if node.var not in self.layers:
            return None
        head, layer = self.layers[node.var]
        info, kernel = self.describe(node, head), layer.kernel
        self.count += 1
        function, routines = kernel.named(info.label)
        function = function.with_attr(LAYER, {key: value for key, value in asdict(info).items() if value is not None})
        function = function.with_attr(LEADS, [[lead.start, lead.stop] for lead in kernel.leads])
        function = function.with_attr(INPUT_RANGES, [self.ranges[tensor].bounds.extremes for tensor in layer.inputs])
        callee = relax.BlockBuilder().add_func(function, f"{info.label}_{info.kind.lower()}")
        self.functions |= routines | {callee: function}
        operands = [_flat(self.rewritten[tensor]) for tensor in layer.inputs]
        operands += [relax.const(values, values.dtype.name) for values in kernel.constants]
        shape = shape_of(node.var)
        return ops.Reshape(shape)(relax.call_tir(callee, operands, relax.TensorType((math.prod(shape),), "int8")))

    def describe(self, last: Node, head: Node) -> LayerInfo:
        assert head.operator
        notes = last.notes
        total = head.operator.accumulator(*self.ranges.operands(head))
        return LayerInfo(
            index=notes.get("layer", self.count),
            kind=str(notes.get("kind", type(head.operator).__name__)),
            shape=tuple(notes.get("output_shape", shape_of(last.var))),
            channels=tuple(notes["channels"]) if "channels" in notes else None,
            macs=_macs(head),
            accumulator=total.extremes if total else None,
            accumulator_bits=(head.operator.bits if isinstance(head.operator, Summing) else 32) if total else None,
        )
