"""Gangyard's library.

Public, and kept compatible: `gangyard.client` and the stubs in `gangyard.<service>.v1`.
Every other module is internal and may change in any release.
"""
