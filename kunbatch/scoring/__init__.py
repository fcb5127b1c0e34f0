"""Scores factors against labels: the figures of each cross-section, and their means and significance over time.

One implementation of each figure runs in kernels, and another in `polars_figures`. A `scorer` hands them the formulas
of a market that stays on its engine, and a `stream_scorer` hands them the chunks of a written output.
"""
