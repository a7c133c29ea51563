"""Arranges SharedQueues as a tree, and finds those that can't run work.

A namespace's queues under one parent form a group, which counts as one child of weight 1. So
nothing that a tenant writes changes what the group gets, beyond what the parent lists.
"""

from collections import Counter
from collections.abc import Iterable, Mapping

from gangyard.model.queues import (
    DEFAULT_QUEUE,
    ROOT_QUEUE,
    ClusterQueue,
    PreemptionPolicy,
    SharedQueue,
    Timing,
    VictimRule,
    grant_name,
    shared_title,
)
from gangyard.model.reasons import Blocked, Obstacle
from gangyard.model.reports import Activity
from gangyard.model.resources import Resources, format_amount
from gangyard.model.settings import Entitlement
from gangyard.model.wording import some
from gangyard_admission.core.branches import Branch
from gangyard_admission.core.shared_tree import SharedLeaf, SharedTree

BUILT_IN = {
    DEFAULT_QUEUE: SharedQueue(DEFAULT_QUEUE, allowed_namespaces=("*",)),
    ROOT_QUEUE: SharedQueue(ROOT_QUEUE),
}
MAX_DEPTH = 32


class SharedLayout:
    """Building one replants the tree, with nothing charged."""

    def __init__(
        self, tree: SharedTree, specs: Mapping[str, SharedQueue], leaves: Iterable[SharedLeaf]
    ) -> None:
        self.specs = specs
        self.activities: dict[str, Activity] = {ROOT_QUEUE: Activity()}
        self._tree = tree
        self._levels: dict[tuple[str, ...], Branch] = {}
        self._groups: dict[str, dict[Branch, Branch]] = {}  # By namespace and parent.
        self._children: dict[str, list[str]] = {}
        self._timings = {ROOT_QUEUE: specs[ROOT_QUEUE].timing}
        tree.replant(Branch(""))
        tree.branches[ROOT_QUEUE] = tree.root
        tree.changed = True
        keys = sorted(specs.keys() - {ROOT_QUEUE}, key=lambda key: ("/" in key, key))
        for key in keys:
            self._children.setdefault(self._parent_of(specs[key]), []).append(key)
        self._grow(ROOT_QUEUE)
        for key in keys:
            if key not in tree.branches:
                self.activities[key] = self._why_astray(specs[key])
                tree.branches[key] = self._shelter(specs[key]).attach(Branch(key, specs[key]))
        by_name = {grant_name(key): key for key in keys}
        for leaf in leaves:
            self.hang(leaf, by_name.get(leaf.name, ""))
        self._promise(tree.root)
        self._confine(tree.root)
        tree.root.add_up_guarantees()

    def hang(self, leaf: SharedLeaf, key: str = "") -> None:
        """Without a key, the leaf is that of a deleted queue, whose work still runs."""
        tree, sharing = self._tree, self._tree.sharing
        assert leaf.shared
        leaf.reset((), 1.0)
        if key:
            leaf.key, leaf.shared, branch = key, self.specs[key], tree.branches[key]
            leaf.branch = branch.attach(Branch(key)) if branch.below else branch
        else:
            leaf.branch = self._shelter(leaf.shared).attach(Branch(leaf.key))
        within = VictimRule.LOWER_PRIORITY if sharing.preempt else VictimRule.NEVER
        reclaim = VictimRule.ANY if sharing.reclaim else VictimRule.NEVER
        preemption = PreemptionPolicy(within, reclaim, sharing.reclaim)
        # A tenant that cuts its queue off from its parent loses what the parent allowed.
        timing = self._timings.get(key) or leaf.shared.timing_below(Timing())
        leaf.spec = ClusterQueue(
            leaf.name, queueing=leaf.shared.queueing, preemption=preemption, timing=timing
        )
        tree.adopt(leaf)

    def obstacle(self, namespace: str, key: str) -> Blocked | None:
        """What keeps a namespace's workloads out of a queue."""
        title, owner = shared_title(key), key.rpartition("/")[0]
        if owner not in ("", namespace):
            message = f"{title} is only for workloads of namespace {owner}."
            return Blocked(Obstacle.NAMESPACE_NOT_ALLOWED, message)
        if key not in self.activities:
            return Blocked(Obstacle.QUEUE_MISSING, f"{title} does not exist.")
        if not (activity := self.activities[key]).active:
            closed = activity.cause == "Closed"
            kind = Obstacle.QUEUE_STOPPED if closed else Obstacle.QUEUE_INACTIVE
            return Blocked(kind, activity.message)
        for above in self._upwards(key):
            if above.only_for and namespace not in above.only_for:
                message = (
                    f"Namespace {namespace} is not in the annotation gangyard.dev/namespaces of "
                    f"{shared_title(above.key)}."
                )
                return Blocked(Obstacle.NAMESPACE_NOT_ALLOWED, message)
        # Tenants' queues must not stop the work of the Queue that they are under.
        if children := [c for c in self._children.get(key, ()) if owner or "/" not in c]:
            message = f"{title} has queues below it, and only leaves run work: {some(children)}."
            return Blocked(Obstacle.QUEUE_INACTIVE, message)
        return None

    def _upwards(self, key: str) -> list[SharedQueue]:
        """An active queue, whose parents lead to the root, and those parents."""
        line = [self.specs[key]]
        while line[-1].key != ROOT_QUEUE:
            line.append(self.specs[self._parent_of(line[-1])])
        return line

    def _parent_of(self, spec: SharedQueue) -> str:
        """Empty if that is no parent that it may have."""
        parent = spec.parent or ROOT_QUEUE
        foreign = parent.rpartition("/")[0] not in ("", spec.namespace)
        return "" if foreign or (spec.namespace and parent == ROOT_QUEUE) else parent

    def _grow(self, key: str) -> None:
        parent = self._tree.branches[key]
        if len(parent.line) > MAX_DEPTH:
            return
        # What the parent's guarantee and `deserved` must cover, for each namespace on its own.
        spent: dict[str, tuple[Counter[str], Counter[str]]] = {"": (Counter(), Counter())}
        for child in self._children.get(key, ()):
            spec = self.specs[child]
            guarantees, promises = spent.setdefault(
                spec.namespace, (Counter(spent[""][0]), Counter(spent[""][1]))
            )
            fault = self._fault(spec, parent, guarantees, promises)
            if not fault:
                guarantees.update(spec.guarantee)
                promises.update(spec.deserved)
            self.activities[child] = fault or self._state(spec, self.activities[key])
            self._timings[child] = spec.timing_below(self._timings[key])
            holder, parts = parent, spec.weight
            if spec.namespace and not parent.tenant:
                holder = self._group(spec.namespace, parent)
            elif spec.lineage and key == ROOT_QUEUE:
                holder, parts = self._level(spec.lineage[:-1][:MAX_DEPTH]), spec.lineage[-1][1]
            self._tree.branches[child] = holder.attach(Branch(child, spec, max(1, parts)))
            self._grow(child)

    def _group(self, namespace: str, parent: Branch) -> Branch:
        groups = self._groups.setdefault(namespace, {})
        if parent not in groups:
            groups[parent] = parent.attach(Branch(namespace))
            groups[parent].tenant = True
        return groups[parent]

    def _level(self, lineage: tuple[tuple[str, int], ...]) -> Branch:
        """Where queues disagree on a level's weight, the highest counts."""
        branch, path = self._tree.root, tuple[str, ...]()
        for name, weight in lineage:
            path += (name,)
            if path not in self._levels:
                self._levels[path] = branch.attach(Branch(name))
            branch = self._levels[path]
            branch.parts = max(branch.parts, weight)
        return branch

    def _shelter(self, spec: SharedQueue) -> Branch:
        """Where work without a place is charged. A tenant's stays under its other queues' parent,
        so that deleting a queue is no way around a capability."""
        if not spec.namespace:
            return self._tree.root
        groups = self._groups.get(spec.namespace)
        return (
            next(iter(groups.values())) if groups else self._group(spec.namespace, self._tree.root)
        )

    def _fault(
        self, spec: SharedQueue, parent: Branch, guarantees: Resources, promises: Resources
    ) -> Activity | None:
        if spec.fault:
            return Activity(False, "Misconfigured", spec.fault)
        if not (spec.namespace and parent.spec):
            return None
        title, allowed = shared_title(parent.spec.key), parent.spec.allowed_namespaces
        if not (parent.tenant or "*" in allowed or spec.namespace in allowed):
            problem = f"can't be under {title}, whose allowedNamespaces lack {spec.namespace}"
            return _inactive(spec, "NamespaceNotAllowed", problem)
        bounds: list[tuple[str, Resources, Resources, SharedQueue | None, Resources]]
        bounds = [("capability", spec.capability, {}, b.spec, b.capability) for b in parent.line]
        bounds += [
            ("guarantee", spec.guarantee, guarantees, parent.spec, parent.spec.guarantee),
            ("deserved", spec.deserved, promises, parent.spec, parent.spec.deserved),
        ]
        for field, own, spent, owner, limits in bounds:
            for resource, amount in own.items():
                left = max(0, limits.get(resource, 0) - spent.get(resource, 0))
                if owner and resource in limits and amount > left:
                    problem = (
                        f"has {format_amount(resource, amount)} {resource} as its {field}, but "
                        f"{shared_title(owner.key)} leaves it {format_amount(resource, left)}"
                    )
                    return _inactive(spec, "ParentConstraintViolation", problem)
        return None

    def _state(self, spec: SharedQueue, parent: Activity) -> Activity:
        if spec.closed:
            return _inactive(spec, "Closed", "is closed, and admits nothing until it is opened")
        return Activity() if parent.active else parent

    def _why_astray(self, spec: SharedQueue) -> Activity:
        """The root does not lead to it, because of its own parent or an ancestor's."""
        seen = {spec.key}
        while (parent := self._parent_of(spec)) in self.specs:
            if parent == ROOT_QUEUE or len(seen) > MAX_DEPTH:
                problem = f"is part of a hierarchy of more than {MAX_DEPTH} levels"
                return _inactive(spec, "InvalidParentReference", problem)
            if parent in seen:
                return _inactive(spec, "HierarchyCycle", "has parents that form a cycle")
            seen.add(parent)
            spec = self.specs[parent]
        if parent:
            problem = f"has the parent {shared_title(parent)}, which does not exist"
            return _inactive(spec, "ParentNotFound", problem)
        if spec.parent in ("", ROOT_QUEUE):
            return _inactive(spec, "RootParentForbidden", "must have another parent than root")
        problem = f"can't have the parent {spec.parent}, which belongs to another namespace"
        return _inactive(spec, "InvalidParentReference", problem)

    def _promise(self, branch: Branch) -> None:
        """Upwards: a Queue stands in for its children, but not for its tenants."""
        guarantee: Counter[str] = Counter()
        promised: Counter[str] = Counter()
        for child in branch.below:
            self._promise(child)
            if not child.tenant or (branch.tenant and not branch.spec):
                guarantee.update(child.guarantee)
                promised.update(child.promised)
        branch.guarantee, branch.promised = dict(guarantee), dict(promised)
        spec = branch.spec
        if spec and self.activities[spec.key].cause in ("Ready", "Closed"):
            branch.guarantee = dict(guarantee | Counter(spec.guarantee))
            if self._tree.sharing.entitlement is not Entitlement.WEIGHT:
                branch.promised |= spec.deserved
        for resource, amount in branch.guarantee.items():
            branch.guarantee[resource] = min(amount, branch.capability.get(resource, amount))

    def _confine(self, branch: Branch) -> None:
        """Downwards: guarantees shrink to fit their parent's, tenants' first."""
        for resource in sorted({r for child in branch.below for r in child.guarantee}):
            left = branch.guarantee.get(resource, 0)
            for tenants in (False, True):
                asked = {
                    c: c.guarantee.get(resource, 0) for c in branch.below if c.tenant is tenants
                }
                total = sum(asked.values())
                for child, amount in asked.items():
                    child.guarantee[resource] = amount * left // total if total > left else amount
                left -= sum(child.guarantee[resource] for child in asked)
        branch.guaranteed_below = [child for child in branch.below if any(child.guarantee.values())]
        for child in branch.below:
            if child.tenant and not child.spec:
                child.promised = {r: n for r, n in child.promised.items() if r in branch.promised}
            self._confine(child)
        own = branch.below[-1] if branch.spec and branch.below else None
        if own and not self._tree.by_weight:
            # Its own work deserves what its children don't.
            own.promised = {
                r: max(0, amount - sum(child.promised.get(r, 0) for child in branch.below))
                for r, amount in branch.promised.items()
            }
        if (spec := branch.spec) and self.activities[spec.key].active:
            cut = [r for r, amount in spec.guarantee.items() if branch.guarantee.get(r, 0) < amount]
            if cut:
                kept = some(f"{format_amount(r, branch.guarantee.get(r, 0))} {r}" for r in cut)
                message = f"{Activity().message}. The limits above it cut its guarantee to {kept}."
                self.activities[spec.key] = Activity(message=message)


def _inactive(spec: SharedQueue, cause: str, problem: str) -> Activity:
    return Activity(False, cause, f"{shared_title(spec.key)} {problem}.")
