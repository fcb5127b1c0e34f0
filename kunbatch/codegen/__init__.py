"""Generates C++ from a plan, for both the GPU and the CPU. `include/` holds the kernels' arithmetic."""
