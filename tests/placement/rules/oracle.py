"""kube-scheduler's filters for one pod at a time, in plain loops, and a search of every order."""

from collections import Counter
from typing import NamedTuple

from gangyard.model.pod_rules import PodRules
from gangyard.model.resources import GPU
from gangyard.model.selectors import matches


class Running(NamedTuple):
    node: object
    labels: dict
    rules: PodRules
    gpus: int


def may_run(pod_set, node, nodes, running):
    rules, labels = pod_set.rules or PodRules(), pod_set.labels
    here = [other for other in running if other.node is node]

    def near(other, key):
        return key in node.labels and other.node.labels.get(key) == node.labels[key]

    def repels(its, other, target):
        required = [term for term in its.anti_affinity if not term.weight]
        return any(matches(t.selector, target) and near(other, t.topology_key) for t in required)

    if not _selected(pod_set, node):
        return False
    if sum(other.gpus for other in here) + pod_set.requests[GPU] > node.allocatable[GPU]:
        return False
    if any(set(rules.host_ports) & set(other.rules.host_ports) for other in here):
        return False
    if any(repels(rules, o, o.labels) or repels(o.rules, o, labels) for o in running):
        return False
    if terms := [term for term in rules.affinity if not term.weight]:
        keys = [term.topology_key for term in terms]
        liked = [o for o in running if all(matches(term.selector, o.labels) for term in terms)]
        is_first = all(matches(term.selector, labels) for term in terms) and not any(
            key in other.node.labels for other in liked for key in keys
        )
        if not all(k in node.labels and (is_first or any(near(o, k) for o in liked)) for k in keys):
            return False
    spread = [rule for rule in rules.spread_rules if rule.required]
    keyed = [n for n in nodes if all(rule.topology_key in n.labels for rule in spread)]
    return node in keyed and all(_even(r, pod_set, node, keyed, running) for r in spread)


def _selected(pod_set, node):
    return pod_set.node_selector.items() <= node.labels.items()


def _even(rule, pod_set, node, keyed, running):
    pods = Counter()
    for each in keyed:
        if rule.ignores_node_affinity or _selected(pod_set, each):
            pods[each.labels[rule.topology_key]] += sum(
                other.node is each and matches(rule.selector, other.labels) for other in running
            )
    lowest = min(pods.values()) if len(pods) >= rule.min_domains else 0
    after = pods[node.labels[rule.topology_key]] + matches(rule.selector, pod_set.labels)
    return after - lowest <= rule.max_skew


def can_schedule(pod_sets, nodes, running, assignment=None):
    """Whether the pods can be scheduled one by one in some order, with `assignment` if given."""
    seen = set()

    def extend(picks, running):
        if len(picks) == sum(pod_set.count for pod_set in pod_sets):
            return True
        for pod_set in pod_sets:
            own = [name for its, name in picks if its == pod_set.name]
            for node in nodes if len(own) < pod_set.count else ():
                if assignment and own.count(node.name) == assignment[pod_set.name].count(node.name):
                    continue
                racks = {n.labels["rack"] for n in nodes if n.name in (*own, node.name)}
                state = tuple(sorted([*picks, (pod_set.name, node.name)]))
                if (pod_set.topology and len(racks) > 1) or state in seen:
                    continue
                if may_run(pod_set, node, nodes, running):
                    seen.add(state)
                    rules = pod_set.rules or PodRules()
                    pod = Running(node, pod_set.labels, rules, pod_set.requests[GPU])
                    if extend(state, [*running, pod]):
                        return True
        return False

    return extend((), running)
