"""The one model that the cores know. Values are immutable; times are Unix milliseconds."""
