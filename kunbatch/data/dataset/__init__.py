"""Describes what the input holds: its tables, their columns, and the grid of times and symbols."""
