"""From layers to TIR kernels, and from TIR to C and assembly."""
