"""Conversion between the model and protobuf messages."""
