"""The cpu engine, which compiles the generated kernels with the system's C++ compiler and runs them on threads."""
