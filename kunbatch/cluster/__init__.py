"""Divides a run among the workers of a Ray cluster. Only `connect` and `pool` import Ray."""
