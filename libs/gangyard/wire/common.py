"""The messages of gangyard.common.v1."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from gangyard.common.v1 import common_pb2 as pb
from gangyard.errors import InvalidInputError
from gangyard.model.pod_rules import PodRules, PodTerm
from gangyard.model.reasons import NoRoom
from gangyard.model.resources import format_resources
from gangyard.model.selectors import Toleration
from gangyard.model.workloads import Affinity, Avoidance, PodSet, Ranking, Slice, TopologyRequest
from gangyard.wire.devices import decode_anatomy, decode_requests, encode_anatomy
from gangyard.wire.pod_rules import decode_pod_rules, encode_pod_rules
from gangyard.wire.selectors import (
    decode_node_term,
    decode_selector,
    encode_label_selector,
    encode_node_term,
    encode_selector,
)


def encode_pod_set(pod_set: PodSet) -> pb.PodSet:
    return pb.PodSet(
        name=pod_set.name,
        count=pod_set.count,
        requests=format_resources(pod_set.requests),
        min_count=pod_set.min_count,
        node_selector=pod_set.node_selector,
        node_affinity=map(encode_node_term, pod_set.node_affinity),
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
        ranking=_encode_ranking(pod_set.ranking) if pod_set.ranking else None,
        max_count=pod_set.count + pod_set.spare if pod_set.spare else None,
        labels=pod_set.labels,
        pinned=pod_set.pinned,
        rules=encode_pod_rules(pod_set.rules),
        anatomy=encode_anatomy(pod_set.anatomy) if pod_set.anatomy else None,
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
    count = message.count if message.HasField("count") else 1
    return PodSet(
        name=message.name or "main",
        count=count,
        requests=decode_requests(message.requests, "requests"),
        min_count=message.min_count if message.HasField("min_count") else None,
        node_selector=dict(message.node_selector),
        node_affinity=tuple(map(decode_node_term, message.node_affinity)),
        tolerations=tuple(map(_decode_toleration, message.tolerations)),
        topology=_decode_topology(message.topology) if message.HasField("topology") else None,
        rank_label=message.rank_label,
        ranking=_decode_ranking(message.ranking) if message.HasField("ranking") else None,
        spare=message.max_count - count if message.HasField("max_count") else 0,
        labels=dict(message.labels),
        pinned=message.pinned,
        rules=_required_first(decode_pod_rules(message.rules))
        if message.HasField("rules")
        else None,
        anatomy=decode_anatomy(message.anatomy) if message.anatomy.ByteSize() else None,
    )


def _required_first(rules: PodRules | None) -> PodRules | None:
    """A pod template lists required and preferred terms apart, so only this order survives one."""

    def ordered(terms: tuple[PodTerm, ...]) -> tuple[PodTerm, ...]:
        return tuple(sorted(terms, key=lambda term: term.weight != 0))

    return rules and replace(
        rules, affinity=ordered(rules.affinity), anti_affinity=ordered(rules.anti_affinity)
    )


def _encode_ranking(ranking: Ranking) -> pb.Ranking:
    return pb.Ranking(
        group_label=ranking.group_label, group_count=ranking.groups, offset=ranking.offset
    )


def _decode_ranking(message: pb.Ranking) -> Ranking | None:
    groups = message.group_count if message.HasField("group_count") else 1
    ranking = Ranking(message.group_label, groups, message.offset)
    return None if ranking == Ranking() else ranking


def _decode_toleration(message: pb.Toleration) -> Toleration:
    if message.operator not in ("", "Equal", "Exists"):
        raise InvalidInputError(
            f"tolerations: the operator {message.operator!r} is neither Equal nor Exists"
        )
    seconds = message.seconds if message.HasField("seconds") else None
    exists = message.operator == "Exists"
    return Toleration(message.key, exists, message.value, message.effect, seconds)


def _encode_tier(tier: str | int | None) -> dict[str, Any]:
    return {"tier_name" if isinstance(tier, str) else "tier_number": tier}


def _decode_tier(message: pb.Slice | pb.Avoidance) -> str | int:
    """A missing tier becomes the empty name, which validation refuses."""
    return message.tier_number if message.HasField("tier_number") else message.tier_name


def _encode_topology(request: TopologyRequest) -> pb.TopologyRequest:
    return pb.TopologyRequest(
        **_encode_tier(request.tier),
        required=request.required,
        tree=request.tree,
        slices=[
            pb.Slice(**_encode_tier(run.tier), size=run.size, preferred=not run.required)
            for run in request.slices
        ],
        group=request.group,
    )


def _decode_topology(message: pb.TopologyRequest) -> TopologyRequest:
    field = message.WhichOneof("tier")
    return TopologyRequest(
        tier=field and getattr(message, field),
        required=message.required,
        tree=message.tree,
        slices=tuple(Slice(_decode_tier(m), m.size, not m.preferred) for m in message.slices),
        group=message.group,
    )


def encode_affinity(affinity: Affinity | None) -> pb.Affinity | None:
    if affinity is None:
        return None
    return pb.Affinity(
        avoid=[
            pb.Avoidance(
                workloads=encode_selector(rule.workloads),
                **_encode_tier(rule.tier),
                tree=rule.tree,
                namespaces=encode_label_selector(rule.namespaces),
                weight=rule.weight,
            )
            for rule in affinity.avoid
        ],
        together=[pb.PodSetNames(names=names) for names in affinity.together],
        apart=[pb.PodSetNames(names=names) for names in affinity.apart],
    )


def decode_affinity(message: pb.Affinity) -> Affinity | None:
    """An empty message, which is also what an unset field reads as, is None."""
    if not (message.avoid or message.together or message.apart):
        return None
    return Affinity(
        avoid=tuple(map(_decode_avoidance, message.avoid)),
        together=tuple(tuple(entry.names) for entry in message.together),
        apart=tuple(tuple(entry.names) for entry in message.apart),
    )


def _decode_avoidance(message: pb.Avoidance) -> Avoidance:
    namespaces = decode_selector(message.namespaces.requirements, "affinity.avoid.namespaces")
    return Avoidance(
        workloads=decode_selector(message.workloads, "affinity.avoid.workloads"),
        tier=_decode_tier(message),
        tree=message.tree,
        namespaces=namespaces if message.HasField("namespaces") else None,
        weight=message.weight,
    )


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
        by_rules=reason.by_rules,
        slices=reason.slices,
        advice=reason.advice,
        by_tiles=reason.by_tiles,
        by_booking=reason.by_earmarks,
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
        by_rules=message.by_rules,
        slices=message.slices,
        advice=message.advice,
        by_tiles=message.by_tiles,
        by_earmarks=message.by_booking,
    )
