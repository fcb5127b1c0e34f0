"""Decides what a run must recompute, from the state that the previous run saved."""
