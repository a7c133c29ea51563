"""The report of shadow mode: its pace, and its gRPC face."""
