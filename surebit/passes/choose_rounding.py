"""Puts a model under a rounding contract."""

import tvm
from tvm import relax

from ..ops import Operator, Rescale
from ..ops.graph import Node, rewrite
from ..options import Options


@relax.transform.function_pass(opt_level=0, name="surebit.ChooseRounding")
class ChooseRounding:
    """Names the contract in every `surebit.rescale`. This changes the model's function; None leaves it alone."""

    def __init__(self, contract: str | None) -> None:
        self.contract = Options(rounding=contract).rounding

    def transform_function(
        self, function: relax.Function, _: tvm.IRModule, __: tvm.transform.PassContext
    ) -> relax.Function:
        def renamed(node: Node, operator: Operator, args: list[relax.Expr]) -> relax.Expr | None:
            if self.contract and isinstance(operator, Rescale):
                return operator.under(self.contract)(*args, **node.notes)
            return None

        return rewrite(function, renamed)
