"""Everything that awaits: gRPC, Kubernetes and storage."""
