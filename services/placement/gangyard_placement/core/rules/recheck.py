"""Tests a real pod against the real pods around its node, just before it is bound.

Other schedulers see no reservations, and the pod may differ from its template.
"""

from collections.abc import Iterator
from typing import NamedTuple

from gangyard.model.pod_rules import PodRules
from gangyard_placement.core.cluster import Cluster
from gangyard_placement.core.rules.census import Census
from gangyard_placement.core.rules.domains import Domains
from gangyard_placement.core.rules.pod_limits import describe_port
from gangyard_placement.core.rules.queries import NamedClaim, Resident, rivals_of, term_query
from gangyard_placement.core.rules.tally import Group, Tally
from gangyard_placement.core.rules.volume_limits import ONE_POD


class Conflict(NamedTuple):
    """`cause` goes on from "node N". If there are `blockers`, it ends when they have gone."""

    cause: str
    blockers: tuple[str, ...] = ()


def recheck(
    census: Census, cluster: Cluster, uid: str, resident: Resident, node: str
) -> Conflict | None:
    """Topology spread is left out: it held for the whole gang, whose pods come in any order."""
    if resident.rules is None and not census.has_influences:
        return None
    if not _has_company(census, cluster, resident, node):
        return Conflict("has no pod near it that the pod's affinity asks for")
    causes = {
        other.uid: cause
        for cause, others in _rivals(census, cluster, resident, node)
        for other in others
        if other.uid not in ("", uid)
    }
    return Conflict(causes[min(causes)], tuple(sorted(causes))) if causes else None


def _rivals(
    census: Census, cluster: Cluster, resident: Resident, node: str
) -> Iterator[tuple[str, list[Group]]]:
    rules = resident.rules or PodRules()

    def here(tally: Tally) -> list[Group]:
        return [pod for pod in census.pods_on(node) if pod in tally.members]

    def near(tally: Tally, key: str) -> list[Group]:
        if (value := cluster.nodes[node].labels.get(key)) is None:
            return []
        if Domains.of_label(cluster.traits, key).are_nodes:
            return here(tally)
        nodes = cluster.nodes
        return [
            p for p in tally.members if p.node in nodes and nodes[p.node].labels.get(key) == value
        ]

    for port in rules.host_ports:
        for tally in filter(None, map(census.marked, rivals_of(port))):
            yield f"has host port {describe_port(port)} in use", here(tally)
    for term in rules.anti_affinity:
        if not term.weight:
            tally = census.selected(term_query(resident.namespace, term))
            yield "is near a pod that its anti-affinity rules out", near(tally, term.topology_key)
    for influence, tally in census.influences_on(resident):
        if not influence.weight and isinstance(influence.domain, str):
            yield "is near a pod whose anti-affinity rules it out", near(tally, influence.domain)
    for volume in rules.volumes:
        name = NamedClaim(resident.namespace, volume.claim)
        claim, users = census.storage.claims.get(name), census.marked(name)
        if claim and users and ONE_POD in claim.wants.access_modes:
            yield f"can't have claim {name.name} while another pod does", list(users.members)


def _has_company(census: Census, cluster: Cluster, resident: Resident, node: str) -> bool:
    """Slots count, so that the pods of a gang needn't wait for each other."""
    terms = [term for term in resident.rules.affinity if not term.weight] if resident.rules else []
    if not terms:
        return True
    query, row = term_query(resident.namespace, *terms), cluster.table.row_of[node]
    pods = census.selected(query).by_row(cluster.table)
    divisions = [Domains.of_label(cluster.traits, term.topology_key) for term in terms]
    near = [domains.near(pods) for domains in divisions]
    first = census.selects(query, resident) and not any(each.any() for each in near)
    return all(d.present[row] for d in divisions) and (first or all(each[row] for each in near))
