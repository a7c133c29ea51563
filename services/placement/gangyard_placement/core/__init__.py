"""Decisions only: no I/O, clock or randomness."""
