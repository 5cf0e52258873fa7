"""The passes, in order."""

import tvm
from tvm import relax

from .assemble_routines import AssembleRoutines
from .bound_ranges import BoundRanges
from .choose_accumulators import ChooseAccumulators
from .lower_to_kernels import LowerToKernels
from .plan_arena import PlanArena
from .prune_channels import PruneChannels
from .spell_out_rounding import SpellOutRounding


def integer_pipeline() -> tvm.transform.Pass:
    """The passes that need no target. Their result still runs in TVM's own virtual machine."""
    return tvm.transform.Sequential(
        [PruneChannels(), ChooseAccumulators(), SpellOutRounding(), BoundRanges()], name="surebit.integer_pipeline"
    )


@relax.register_pipeline("surebit")
def pipeline(target: str = "generic") -> tvm.transform.Pass:
    """From a frontend's module to one that `surebit.emit_c` prints."""
    return tvm.transform.Sequential(
        [integer_pipeline(), LowerToKernels(target), AssembleRoutines(target), PlanArena()], name="surebit.pipeline"
    )
