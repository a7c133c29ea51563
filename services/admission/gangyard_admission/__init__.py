"""The admission service. Internal: use it through gRPC."""
