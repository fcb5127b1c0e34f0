"""Small helpers that know nothing of factors: size limits, units, timers, the machine and the process."""
