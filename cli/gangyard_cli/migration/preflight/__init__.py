"""What stands in the way of a takeover, found by reading alone. See docs/preflight.md."""

from gangyard_cli.migration.preflight.findings import Finding
from gangyard_cli.migration.preflight.surveying import Survey, blockers, survey

__all__ = ["Finding", "Survey", "blockers", "survey"]
