"""Makes what Gangyard ran into what Kueue would have made, so that Kueue carries on with it."""

from gangyard_cli.migration.back_to_kueue.planning import plan

__all__ = ["plan"]
