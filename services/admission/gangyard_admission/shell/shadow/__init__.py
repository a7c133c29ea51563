"""Shadow mode: follows what another scheduler decides, and writes nothing."""
