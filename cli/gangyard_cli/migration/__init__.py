"""Moving in and out of a cluster: preflight, takeover and uninstall."""
