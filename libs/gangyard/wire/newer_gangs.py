"""A gang that asks for something of a newer release waits, and holds up no other."""

from msgspec.structs import replace

from gangyard.model.placement import Gang, ReservationId
from gangyard.model.reasons import NoRoom
from gangyard.model.workloads import PodSet
from gangyard.placement.v1 import placement_pb2 as pb

# No node can have this label, since a key has no spaces.
_NOWHERE = {"not understood": "true"}


def unplaceable(message: pb.Gang) -> Gang:
    """Stands in for it, so that the refusal has its place in the batch and the core's revision."""
    name = message.pod_sets[0].name if message.pod_sets else ""
    # Under its own ID, a question about a reserved gang would be about its lost pods.
    reservation = ReservationId(f"{message.id.uid}/not-understood", 1)
    pod_set = PodSet(name or "main", 1, node_selector=_NOWHERE)
    return Gang(reservation, message.namespace, (pod_set,))


def not_understood(refusal: NoRoom, field: str) -> NoRoom:
    problem = f"it uses {field}, which the placement service will know once it is upgraded"
    # A refusal by rules does not prove that the gang never fits.
    return replace(refusal, problem=problem, excluded={}, by_rules=True)
