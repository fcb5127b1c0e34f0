"""Computes formulas over a whole market that stays on the device, with precompiled operators instead of a plan.

`evaluator` is the entry point. It uses `steps` to decide which operators to run, `launcher` to run their kernels, and
`slot_pool` to keep their results. `polars_evaluator` does the same job without kernels, and `protocol` says what the
two have in common. `executor` lets a stream of one chunk use the evaluator.
"""
