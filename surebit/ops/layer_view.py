"""The run of operators that makes one layer: its head, which does the work, then a rescale, then a clamp."""

from collections.abc import Iterator
from dataclasses import dataclass

from tvm import relax

from ..errors import SurebitError
from ..numerics import rounding
from ..numerics.bounds import ints
from .arithmetic import Clamp
from .graph import Node, nodes
from .pool import Pool2D
from .rescale import Rescale
from .reshape import Reshape
from .rounding_steps import RoundingStep
from .softmax import Softmax


@dataclass(frozen=True, eq=False)
class LayerView:
    """`requantization` is None where the head gives codes itself. A clamp on its own is its own head."""

    head: Node
    last: Node
    requantization: rounding.Requantization | None


class Layers:
    def __init__(self, function: relax.Function) -> None:
        self.nodes = {node.var: node for node in nodes(function)}

    def __iter__(self) -> Iterator[LayerView]:
        for last in self.nodes.values():
            if isinstance(last.operator, Softmax):
                yield LayerView(last, last, None)
            elif isinstance(clamp := last.operator, Clamp):
                head, rescale = self.rescaled(last.args[0])
                if rescale.steps and head:
                    yield LayerView(
                        head, last, rounding.Requantization(rescale, clamp.zero_point, clamp.low, clamp.high)
                    )
                elif rescale.steps or clamp.zero_point:
                    raise SurebitError(f"{last.var.name} is not the end of a layer that surebit knows")
                else:
                    pools = head is not None and isinstance(head.operator, Pool2D)
                    yield LayerView(head if head and pools else last, last, None)

    def rescaled(self, value: relax.Expr) -> tuple[Node | None, rounding.Rescale]:
        """The steps that end in this value, whether spelled out or not, and the node that they start from."""
        steps: tuple[rounding.Step, ...] = ()
        while (node := self.nodes.get(value)) and isinstance(node.operator, RoundingStep | Rescale):
            value, constants = node.args[0], [arg.value.numpy() for arg in node.args[1:]]
            if isinstance(node.operator, Rescale):
                steps = node.operator.steps(*constants).steps + steps
            else:
                steps = (node.operator.step(*map(ints, constants)), *steps)
        return node, rounding.Rescale(steps)

    def storage(self, tensor: relax.Expr) -> relax.Expr:
        """The tensor that this one is a reshape of, or itself."""
        while (node := self.nodes.get(tensor)) and isinstance(node.operator, Reshape):
            tensor = node.args[0]
        return tensor
