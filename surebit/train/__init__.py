"""Training in fixed point with PyTorch, and export to ONNX. It needs the extra `surebit[train]`."""

from ..numerics.fixed_format import Format
from .export import export_onnx
from .modules import Attention, Counters, FixedModule, Gelu, LayerNorm, Linear, Project, Write, set_quantized

__all__ = [
    "Attention",
    "Counters",
    "FixedModule",
    "Format",
    "Gelu",
    "LayerNorm",
    "Linear",
    "Project",
    "Write",
    "export_onnx",
    "set_quantized",
]
