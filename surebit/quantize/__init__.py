"""Quantizes float models, and measures what quantization did."""
