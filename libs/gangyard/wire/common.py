"""The messages of gangyard.common.v1."""

from collections.abc import Iterable
from typing import cast, get_args

from gangyard.common.v1 import common_pb2 as pb
from gangyard.errors import InvalidInputError
from gangyard.model.reasons import NoRoom
from gangyard.model.resources import format_resources, parse_amount
from gangyard.model.selectors import NodeTerm, Operator, Requirement, Selector, Toleration
from gangyard.model.workloads import PodSet, TopologyRequest


def encode_pod_set(pod_set: PodSet) -> pb.PodSet:
    return pb.PodSet(
        name=pod_set.name,
        count=pod_set.count,
        requests=format_resources(pod_set.requests),
        min_count=pod_set.min_count,
        node_selector=pod_set.node_selector,
        node_affinity=[
            pb.NodeSelectorTerm(
                labels=_encode_selector(term.labels), fields=_encode_selector(term.fields)
            )
            for term in pod_set.node_affinity
        ],
        tolerations=[
            pb.Toleration(
                key=toleration.key,
                operator="Exists" if toleration.exists else "Equal",
                value=toleration.value,
                effect=toleration.effect,
                seconds=toleration.seconds,
            )
            for toleration in pod_set.tolerations
        ],
        topology=_encode_topology(pod_set.topology) if pod_set.topology else None,
        rank_label=pod_set.rank_label,
    )


def decode_pod_sets(messages: Iterable[pb.PodSet]) -> tuple[PodSet, ...]:
    pod_sets = []
    for index, message in enumerate(messages):
        try:
            pod_sets.append(_decode_pod_set(message))
        except InvalidInputError as error:
            raise InvalidInputError(f"pod_sets[{index}].{error}") from None
    return tuple(pod_sets)


def _decode_pod_set(message: pb.PodSet) -> PodSet:
    requests = {}
    for resource, text in sorted(message.requests.items()):
        try:
            if amount := parse_amount(resource, text):
                requests[resource] = amount
        except InvalidInputError as error:
            raise InvalidInputError(f"requests[{resource}]: {error}") from None
    return PodSet(
        name=message.name or "main",
        count=message.count if message.HasField("count") else 1,
        requests=requests,
        min_count=message.min_count if message.HasField("min_count") else None,
        node_selector=dict(message.node_selector),
        node_affinity=tuple(
            NodeTerm(_decode_selector(term.labels), _decode_selector(term.fields))
            for term in message.node_affinity
        ),
        tolerations=tuple(map(_decode_toleration, message.tolerations)),
        topology=_decode_topology(message.topology) if message.HasField("topology") else None,
        rank_label=message.rank_label,
    )


def _encode_selector(selector: Selector) -> list[pb.Requirement]:
    return [pb.Requirement(key=r.key, operator=r.operator, values=r.values) for r in selector]


def _decode_selector(messages: Iterable[pb.Requirement]) -> Selector:
    for message in messages:
        if message.operator not in get_args(Operator):
            raise InvalidInputError(
                f"node_affinity: the operator {message.operator!r} is not one of "
                + ", ".join(get_args(Operator))
            )
    return tuple(Requirement(m.key, cast(Operator, m.operator), tuple(m.values)) for m in messages)


def _decode_toleration(message: pb.Toleration) -> Toleration:
    if message.operator not in ("", "Equal", "Exists"):
        raise InvalidInputError(
            f"tolerations: the operator {message.operator!r} is neither Equal nor Exists"
        )
    seconds = message.seconds if message.HasField("seconds") else None
    exists = message.operator == "Exists"
    return Toleration(message.key, exists, message.value, message.effect, seconds)


def _encode_topology(request: TopologyRequest) -> pb.TopologyRequest:
    message = pb.TopologyRequest(required=request.required, tree=request.tree)
    if isinstance(request.tier, str):
        message.tier_name = request.tier
    elif request.tier is not None:
        message.tier_number = request.tier
    return message


def _decode_topology(message: pb.TopologyRequest) -> TopologyRequest:
    field = message.WhichOneof("tier")
    return TopologyRequest(field and getattr(message, field), message.required, message.tree)


def encode_no_room(reason: NoRoom) -> pb.RoomShortage:
    return pb.RoomShortage(
        pod_set=reason.pod_set,
        requests=reason.requests,
        needed_pods=reason.needed,
        fitting_pods=reason.fitting,
        fitting_pods_if_idle=reason.fitting_if_idle,
        matching_nodes=reason.matching_nodes,
        excluded_nodes=reason.excluded,
        scarce_resource=reason.scarce_resource,
        tier_name=reason.tier,
        crowded=reason.crowded,
        problem=reason.problem,
        revision=reason.revision,
        flavors=reason.flavors,
    )


def decode_no_room(message: pb.RoomShortage) -> NoRoom:
    return NoRoom(
        pod_set=message.pod_set,
        requests=dict(message.requests),
        needed=message.needed_pods,
        fitting=message.fitting_pods,
        fitting_if_idle=message.fitting_pods_if_idle,
        matching_nodes=message.matching_nodes,
        excluded=dict(message.excluded_nodes),
        scarce_resource=message.scarce_resource,
        tier=message.tier_name,
        crowded=message.crowded,
        problem=message.problem,
        revision=message.revision,
        flavors=tuple(message.flavors),
    )
