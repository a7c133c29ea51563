"""The number by which releases tell each other apart. docs/upgrading.md has the rules."""

# Each series of releases adds itself here.
SERIES = ("0.1",)
REVISION = len(SERIES)
