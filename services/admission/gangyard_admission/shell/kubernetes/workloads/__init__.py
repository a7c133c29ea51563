"""Workload objects: what others write in them, and the record that we keep there."""
