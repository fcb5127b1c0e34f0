"""Small helpers that do not depend on factors: limits, units, timers, threads, the machine and the process."""
