"""Jobs that hold quota, and whose pods don't all fit on the nodes."""

from msgspec.structs import replace

from gangyard.model.placement import Gang
from gangyard.model.reasons import NoRoom
from gangyard.model.selectors import Toleration
from gangyard.model.workloads import CheckState, PodSet, State
from gangyard_admission.core import books, grants
from gangyard_admission.core.differences.findings import Finding, Inquiry, Kind
from gangyard_admission.core.differences.supposition import gpus_of, supposing
from gangyard_admission.core.entry import Entry, Tenure
from gangyard_admission.core.lost_work import accelerators_in
from gangyard_admission.core.registry import Registry


def is_running(entry: Entry) -> bool:
    """Whether the peer has let it start, and has not told it to stop."""
    passed = all(check.state is CheckState.READY for check in entry.record.status.checks)
    return entry.state is State.ADMITTED and entry.tenure is Tenure.HOLDS and passed


def least_gang(registry: Registry, holder: Entry) -> Gang:
    """The pods that it can't do without, on the peer's flavors, as if they had no nodes yet."""
    record, grant = holder.record, holder.record.status.grant
    assert grant
    parts = tuple(
        replace(part, count=min(part.count, pod_set.count, grants.pods_wanted(record, pod_set)))
        for pod_set, part in grants.parts_of(record, grant)
    )
    least, queue = replace(grant, pod_sets=parts), books.queue_of(holder)
    gang = grants.gang_to_place(record, holder.next_reservation, least, queue, registry.directory)
    return replace(gang, pod_sets=tuple(replace(p, spare=0) for p in gang.pod_sets if p.count))


def judge(registry: Registry, holder: Entry, since: int) -> Inquiry[Finding | None]:
    """For one that has had pods without a node since then."""
    record, gang = holder.record, least_gang(registry, holder)
    if record.spec.unsupported or not gang.pod_sets:
        return None
    with supposing([holder, *registry.leaving]) as supposition:
        miss = yield from supposition.ask(gang)
    if not isinstance(miss, NoRoom) or miss.problem:
        return None
    if not miss.matching_nodes and (yield from _flavor_is_empty(registry, holder, gang, miss)):
        return None
    pods, bound, bound_gpus = 0, 0, 0
    assert record.status.grant
    nodes = grants.assignment_of(record.status.grant)
    for pod_set in gang.pod_sets:
        placed = min(pod_set.count, sum(map(bool, nodes.get(pod_set.name, ()))))
        pods, bound = pods + pod_set.count, bound + placed
        bound_gpus += placed * accelerators_in(pod_set.requests.items())
    if bound == pods:  # Those without a node are spare.
        return None
    return Finding(
        Kind.UNPLACEABLE,
        record.uid,
        record.namespace,
        record.name,
        books.queue_of(holder).name,
        gpus_of(gang),
        f"It holds quota with {bound} of {pods} pods on nodes. {miss.explain()}",
        since,
        bound_gpus=bound_gpus,
        room=miss,
    )


def _flavor_is_empty(registry: Registry, holder: Entry, gang: Gang, miss: NoRoom) -> Inquiry[bool]:
    """A flavor without any node is taken for an autoscaler's pool, even if it is not marked."""
    grant, flavors = holder.record.status.grant, registry.directory.flavors
    assert grant
    names = {n for p in grant.pod_sets if p.name == miss.pod_set for n in p.flavors.values()}
    labels = {
        k: v for n in sorted(names & flavors.keys()) for k, v in flavors[n].node_labels.items()
    }
    any_pod = PodSet("any", 1, node_selector=labels, tolerations=(Toleration(exists=True),))
    with supposing() as supposition:
        answer = yield from supposition.ask(Gang(gang.id, gang.namespace, (any_pod,)))
    return isinstance(answer, NoRoom) and not answer.matching_nodes
