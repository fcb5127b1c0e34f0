"""Computes formulas over a whole market that stays on the device, with precompiled operators instead of a plan.

`evaluator` decides which operators to run, `slot_pool` keeps their results, and `launcher` runs their kernels.
`polars_evaluator` does the same job without kernels, and `protocol` says what the two have in common.
"""
