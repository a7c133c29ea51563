"""The simulator: the services' own cores on a virtual clock. See docs/simulator.md."""
