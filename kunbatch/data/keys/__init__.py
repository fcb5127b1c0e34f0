"""Converts the key columns, time and symbol, to one form, and applies time zones, market hours and trading days."""
