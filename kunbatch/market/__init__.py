"""A market in memory: reads the input once, and then computes and scores any formulas on it."""
