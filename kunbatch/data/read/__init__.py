"""Reads the rows of the input into chunks, with point-in-time joins."""
