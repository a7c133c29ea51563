"""Rules about other pods, other gangs and volumes, with kube-scheduler's meaning."""

from gangyard_placement.core.rules.census import Census
from gangyard_placement.core.rules.chooser import Chooser
from gangyard_placement.core.rules.gang_rules import GangRules, SetRules
from gangyard_placement.core.rules.queries import Resident
from gangyard_placement.core.rules.recheck import Conflict, recheck

__all__ = ["Census", "Chooser", "Conflict", "GangRules", "Resident", "SetRules", "recheck"]
