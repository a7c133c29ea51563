"""The placement service. Internal: use it through gRPC."""
