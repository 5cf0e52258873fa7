"""Readers that turn model files into Relax modules of surebit's integer operators."""

from .tflite_import import from_tflite

load = from_tflite

__all__ = ["from_tflite", "load"]
