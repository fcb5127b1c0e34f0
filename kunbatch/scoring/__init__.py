"""Scores factors against labels: the figures of each cross-section, and their means and significance over time."""
