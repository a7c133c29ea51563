"""The inside of nodes: NUMA zones as the kubelet fills them, and shared GPUs."""

from gangyard_placement.core.inside.advice import advise_on_kind, advise_on_room
from gangyard_placement.core.inside.binding import Refusal, Wait
from gangyard_placement.core.inside.interiors import Interiors, Reported
from gangyard_placement.core.inside.needs import Need
from gangyard_placement.core.inside.view import View

__all__ = [
    "Interiors",
    "Need",
    "Refusal",
    "Reported",
    "View",
    "Wait",
    "advise_on_kind",
    "advise_on_room",
]
