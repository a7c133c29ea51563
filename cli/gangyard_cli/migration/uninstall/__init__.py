"""Takes Gangyard out of a cluster. `order` has the sequence; see docs/uninstall.md."""
