"""gRPC proxies that implement the ports, for services that run as separate processes."""
