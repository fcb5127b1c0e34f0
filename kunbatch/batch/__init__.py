"""Computes one range of time into staged files."""
