"""Converts the time and symbol columns to a standard form, and applies time zones, market hours and trading days."""
