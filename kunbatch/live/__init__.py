"""Computes the factors of one time's bars as they arrive, continuing from the end of a config's input."""
