"""Integer arithmetic on NumPy arrays: ranges, rounding contracts and fixed-point functions. No TVM."""
