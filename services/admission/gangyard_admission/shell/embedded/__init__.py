"""The embedded backend: objects come from applied manifests, and are kept in SQLite."""
