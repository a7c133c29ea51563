"""The topology service. Internal: use it through gRPC."""
