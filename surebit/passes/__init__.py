"""surebit's TVM passes. Importing this package registers the whole pipeline with Relax as "surebit"."""

from .assemble_routines import AssembleRoutines
from .bound_ranges import BoundRanges
from .choose_accumulators import ChooseAccumulators
from .lower_to_kernels import LowerToKernels
from .pipeline import integer_pipeline, pipeline
from .plan_arena import PlanArena
from .prune_channels import PruneChannels
from .spell_out_rounding import SpellOutRounding

__all__ = [
    "AssembleRoutines",
    "BoundRanges",
    "ChooseAccumulators",
    "LowerToKernels",
    "PlanArena",
    "PruneChannels",
    "SpellOutRounding",
    "integer_pipeline",
    "pipeline",
]
