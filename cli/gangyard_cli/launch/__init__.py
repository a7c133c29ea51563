"""Turns the flags of `up` and `serve` into a running process."""
