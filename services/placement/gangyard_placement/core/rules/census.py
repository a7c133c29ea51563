"""Who is on which node: every live pod, and the slots whose pods have yet to come."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from gangyard.model.placement import Gang, ReservationId
from gangyard.model.pod_rules import Volume
from gangyard.model.selectors import NAMESPACE_NAME_LABEL
from gangyard.model.workloads import PodSet
from gangyard_placement.core.rules.label_index import LabelIndex
from gangyard_placement.core.rules.queries import (
    Among,
    Influence,
    Mark,
    Query,
    Resident,
    avoidances,
    exclusive_bars,
    marks_of,
    pod_of,
    workload_of,
)
from gangyard_placement.core.rules.storage import Storage
from gangyard_placement.core.rules.tally import Group, Tally

SetKey = tuple[ReservationId, str]

_CACHED_QUERIES = 64
_INDEXED_LABELS = 64
# No label has an empty key, so the index of labels can hold namespaces under it.
_NAMESPACE = ""


class _Slots(NamedTuple):
    """`workload` counts all of a pod set's slots, and `vacant` those without a live pod."""

    workload: Group
    vacant: Group


class Census:
    """Nothing is indexed or counted before a rule asks for it, and from then on it is kept up."""

    def __init__(self) -> None:
        self.storage = Storage()
        self.new_claims: dict[Volume, Tally] = {}
        self._namespaces: dict[str, dict[str, str]] = {}
        self._groups: dict[Group, None] = {}
        self._sets: dict[SetKey, _Slots] = {}
        # Until there is a pod, a rule or a question, slots are only noted, with their nodes.
        self._noted: dict[SetKey, tuple[Gang, PodSet, dict[str, int]]] | None = {}
        self._pods: dict[str, tuple[Group, SetKey | None]] = {}
        self._pods_on: dict[str, dict[Group, None]] = {}
        self._seated: dict[tuple[SetKey, str], list[Group]] = {}
        self._marked: dict[Mark, Tally] = {}
        self._influences: LabelIndex[Influence] = LabelIndex()
        self._answers: dict[Query, Tally] = {}
        self._answered: LabelIndex[Query] = LabelIndex()
        self._by_label: dict[str, dict[str, dict[Group, None]]] = {}
        # What the gangs that were refused by rules wait for. None while there are none.
        self._watched: LabelIndex[Query] | None = None
        self._watched_storage: int | None = None
        self._loosened = False
        # Slots leave and return all through a victim search, so only their net change counts.
        self._slots_before: dict[SetKey, tuple[_Slots, dict[str, int]]] = {}

    def idle(self) -> "Census":
        """The same volumes and namespaces, and nobody on any node."""
        census = Census()
        census.storage, census._namespaces = self.storage, self._namespaces
        return census

    def charge_slots(
        self, gang: Gang, pod_set: PodSet, pods_on: Mapping[str, int], sign: int = 1
    ) -> None:
        key = (gang.id, pod_set.name)
        if pod_set.rules or gang.affinity:
            self._begin()
        if self._noted is not None:
            on = self._noted.setdefault(key, (gang, pod_set, {}))[2]
            _add(on, pods_on, sign)
            if not on:
                del self._noted[key]
            return
        slots = self._sets.get(key)
        if slots is None:
            slots = self._sets[key] = self._new_slots(gang, pod_set)
        workload, vacant = slots
        if key not in self._slots_before:
            self._slots_before[key] = slots, workload.on.copy()
        if self._seated or workload.tallies or vacant.tallies:
            for node, pods in pods_on.items():
                workload.set(node, workload.on.get(node, 0) + sign * pods)
                self._balance(key, node)
        else:
            _add(workload.on, pods_on, sign)
            _add(vacant.on, pods_on, sign)
        if not workload.on:
            for group in self._sets.pop(key):
                self._leave(group)

    def _begin(self) -> None:
        if self._noted is not None:
            noted, self._noted = self._noted, None
            for slots in noted.values():
                self.charge_slots(*slots)
            self._slots_before.clear()

    def _new_slots(self, gang: Gang, pod_set: PodSet) -> _Slots:
        pod = pod_of(gang, pod_set)
        bars: list[Influence] = []
        if gang.affinity:
            bars += (Influence(q, at) for q, at, a in avoidances(gang, pod_set) if not a.weight)
        if pod.rules:
            # The pods that take the slots need not carry the rule.
            bars += exclusive_bars(pod)
        workload = self._enter(Group(workload_of(gang), bars, workload=True))
        vacant = self._enter(Group(pod, marks_of(pod) if pod.rules else ()))
        workload.owner = vacant.owner = gang.name or gang.id.uid
        return _Slots(workload, vacant)

    def put_pod(self, uid: str, resident: Resident, node: str, slot: SetKey | None = None) -> None:
        """A pod in a `slot` counts instead of it, and only while the slot is charged."""
        self._begin()
        if known := self._pods.get(uid):
            if (known[0].resident, known[0].node, known[1]) == (resident, node, slot):
                return
            self.remove_pod(uid)
        group = self._enter(Group(resident, marks_of(resident)))
        group.uid, group.node = uid, node
        if slot:
            group.owner = self._sets[slot].workload.owner if slot in self._sets else slot[0].uid
        self._pods[uid] = group, slot
        self._pods_on.setdefault(node, {})[group] = None
        if slot:
            self._seated.setdefault((slot, node), []).append(group)
            self._balance(slot, node)
        else:
            group.set(node, 1)
        self._moved(group, left=False)
        if slot in self._sets:
            self._moved(self._sets[slot].vacant, left=False)

    def count_pod(self, uid: str, counts: bool) -> None:
        """Leaves a pod without a slot out of a search, or puts it back. Neither is news."""
        group, _ = self._pods[uid]
        group.set(group.node, int(counts))

    def remove_pod(self, uid: str) -> None:
        if uid not in self._pods:
            return
        group, slot = self._pods.pop(uid)
        node = group.node
        self._leave(group)
        del self._pods_on[node][group]
        if not self._pods_on[node]:
            del self._pods_on[node]
        if slot:
            self._seated[slot, node].remove(group)
            if not self._seated[slot, node]:
                del self._seated[slot, node]
            self._balance(slot, node)
            if slot in self._sets:
                self._moved(self._sets[slot].vacant, left=False)
        self._moved(group, left=True)

    def put_namespace(self, name: str, labels: dict[str, str] | None) -> None:
        """None for a namespace that is gone."""
        if self._namespaces.get(name) == labels:
            return
        if labels is None:
            del self._namespaces[name]
        else:
            self._namespaces[name] = labels
        for query in list(self._answers):
            if any(match.namespace_selector for match in query.all_of):
                self._forget(query)
        self._loosened |= self._watched is not None

    @contextmanager
    def supposing(self, pods: Iterable[tuple[Resident, Iterable[str]]]) -> Iterator[None]:
        """Counts more pods, each with its nodes, until the block ends."""
        self._begin()
        groups = []
        for resident, nodes in pods:
            group = Group(resident, marks_of(resident))
            group.on = dict(Counter(nodes))
            groups.append(self._enter(group))
        try:
            yield
        finally:
            for group in groups:
                self._leave(group)

    def selects(self, query: Query, resident: Resident) -> bool:
        labels = self._namespaces.get(resident.namespace)
        if labels is None and any(match.namespace_selector for match in query.all_of):
            labels = resident.namespace_labels | {NAMESPACE_NAME_LABEL: resident.namespace}
        return query.selects(resident, labels or {})

    def selected(self, query: Query) -> Tally:
        tally = self._answers.pop(query, None)
        if tally is None:
            self._begin()
            tally = Tally()
            self._answered.add(query, [query.requirements])
            for group in self._candidates(query):
                if self._counts(query, group):
                    tally.join(group)
        self._answers[query] = tally
        if len(self._answers) > _CACHED_QUERIES:
            self._forget(next(iter(self._answers)))
        return tally

    def marked(self, mark: Mark) -> Tally | None:
        return self._marked.get(mark)

    def influences_on(
        self, resident: Resident, workload: bool = False
    ) -> list[tuple[Influence, Tally]]:
        """Others' rules that select this pod, or this workload, and where those others are."""
        return [
            (each, self._marked[each])
            for each in self._influences.candidates(resident.labels)
            if (each.query.among is Among.WORKLOADS) == workload
            and self.selects(each.query, resident)
        ]

    @property
    def has_influences(self) -> bool:
        return bool(self._influences)

    def own_slots(self, gang: Gang) -> list[Group]:
        self._begin()
        keys = ((gang.id, pod_set.name) for pod_set in gang.pod_sets)
        return [self._sets[key].workload for key in keys if key in self._sets]

    def pods_on(self, node: str) -> Collection[Group]:
        return self._pods_on.get(node, {})

    def watch(self, queries: Iterable[Query], storage: bool) -> None:
        """Has `take_loosened` tell when these answers change, or a pod that bars others goes."""
        if self._watched is None:
            self._begin()
            self._watched = LabelIndex()
        for query in queries:
            self._watched.add(query, [query.requirements])
        if storage and self._watched_storage is None:
            self._watched_storage = self.storage.revision

    def take_loosened(self) -> bool:
        """Whether a gang that was refused by rules may fit now. All such gangs must then retry."""
        if self._watched is not None:
            for key, (slots, before) in self._slots_before.items():
                now = self._sets[key].workload.on if key in self._sets else {}
                if now != before:
                    left = any(now.get(node, 0) < pods for node, pods in before.items())
                    for group in slots:
                        self._moved(group, left)
        self._slots_before.clear()
        if not self._loosened and self._watched_storage in (None, self.storage.revision):
            return False
        self._watched, self._watched_storage, self._loosened = None, None, False
        return True

    def _moved(self, group: Group, left: bool) -> None:
        if self._watched is None or self._loosened:
            return
        bars = any(not isinstance(m, Influence) or not m.weight for m in group.marks)
        watched = self._watched.candidates(group.resident.labels)
        self._loosened = (left and bars) or any(self._counts(query, group) for query in watched)

    def _balance(self, key: SetKey, node: str) -> None:
        slots = self._sets.get(key)
        charged = slots.workload.on.get(node, 0) if slots else 0
        pods = self._seated.get((key, node), ())
        for position, pod in enumerate(pods):
            pod.set(node, int(position < charged))
        if slots:
            slots.vacant.set(node, max(0, charged - len(pods)))

    def _counts(self, query: Query, group: Group) -> bool:
        is_kind = (query.among is Among.WORKLOADS) == group.workload
        return is_kind and self.selects(query, group.resident)

    def _enter(self, group: Group) -> Group:
        self._groups[group] = None
        for key, value in self._indexed_labels(group) if self._by_label else ():
            self._by_label[key].setdefault(value, {})[group] = None
        if self._answers:
            for query in self._answered.candidates(group.resident.labels):
                if self._counts(query, group):
                    self._answers[query].join(group)
        for mark in group.marks:
            if mark not in self._marked:
                self._marked[mark] = Tally()
                if isinstance(mark, Influence):
                    self._influences.add(mark, [mark.query.requirements])
                elif isinstance(mark, Volume):
                    self.new_claims[mark] = self._marked[mark]
            self._marked[mark].join(group)
        return group

    def _leave(self, group: Group) -> None:
        del self._groups[group]
        for node in list(group.on):
            group.set(node, 0)
        for key, value in self._indexed_labels(group) if self._by_label else ():
            del self._by_label[key][value][group]
            if not self._by_label[key][value]:
                del self._by_label[key][value]
        for tally in group.tallies:
            tally.members.pop(group, None)
        for mark in group.marks:
            if mark in self._marked and not self._marked[mark].members:
                del self._marked[mark]
                if isinstance(mark, Influence):
                    self._influences.remove(mark, [mark.query.requirements])
                elif isinstance(mark, Volume):
                    del self.new_claims[mark]

    def _indexed_labels(self, group: Group) -> list[tuple[str, str]]:
        labels = (*group.resident.labels.items(), (_NAMESPACE, group.resident.namespace))
        return [label for label in labels if label[0] in self._by_label]

    def _forget(self, query: Query) -> None:
        tally = self._answers.pop(query)
        self._answered.remove(query, [query.requirements])
        for group in tally.members:
            group.tallies.remove(tally)

    def _candidates(self, query: Query) -> Iterable[Group]:
        if any(match.selector is None for match in query.all_of):
            return ()
        wanted = [(each.key, each.values) for each in query.requirements if each.operator == "In"]
        wanted += [(_NAMESPACE, m.namespaces) for m in query.all_of if m.namespace_selector is None]
        options = []
        for key, values in wanted:
            index = self._index(key)
            options.append([index[value] for value in dict.fromkeys(values) if value in index])
        fewest = min(options, key=lambda option: sum(map(len, option)), default=[self._groups])
        return (group for groups in fewest for group in groups)

    def _index(self, key: str) -> dict[str, dict[Group, None]]:
        index = self._by_label.pop(key, None)
        if index is None:
            index = {}
            for group in self._groups:
                resident = group.resident
                value = resident.labels.get(key) if key != _NAMESPACE else resident.namespace
                if value is not None:
                    index.setdefault(value, {})[group] = None
        self._by_label[key] = index
        if len(self._by_label) > _INDEXED_LABELS:
            del self._by_label[next(iter(self._by_label))]
        return index


def _add(on: dict[str, int], pods_on: Mapping[str, int], sign: int) -> None:
    for node, pods in pods_on.items():
        if total := on.get(node, 0) + sign * pods:
            on[node] = total
        elif pods:
            del on[node]
