"""Turns a plan and a dataset into one stream of computed chunks."""
