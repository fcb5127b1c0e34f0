"""Benchmarks of scoring new formulas on a market in memory."""
