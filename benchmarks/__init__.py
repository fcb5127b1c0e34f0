"""Times kunbatch and its peers side by side. docs/benchmarks.md explains the method and lists the results."""
