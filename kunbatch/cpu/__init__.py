"""The cpu engine: the generated source, built by the system's C++ compiler."""
