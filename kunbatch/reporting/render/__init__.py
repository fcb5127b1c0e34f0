"""Renders a report as text, as an HTML page and as data files."""
