"""Times kunbatch and its peers side by side. docs/benchmarks.md has the method and the figures."""
