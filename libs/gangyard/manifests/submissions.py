"""The rules for a workload in the model's own terms, however it arrived."""

from gangyard.manifests.devices import check_anatomy
from gangyard.manifests.findings import Findings, Rigour, quoted
from gangyard.manifests.names import KEY, NAME, SHORT_NAME, check_labels
from gangyard.manifests.pod_rules.checks import check_pod_rules
from gangyard.manifests.relations import check_affinity, check_groups, check_ranking, check_topology
from gangyard.manifests.selectors import check_requirement, check_tolerations
from gangyard.manifests.shapes import INT32_MAX, INT32_MIN
from gangyard.manifests.volcano.queue_names import queue_spelling, read_queue_key
from gangyard.model.devices import CARD_RESOURCES
from gangyard.model.resources import MAX_AMOUNT, PODS
from gangyard.model.selectors import NODE_NAME_FIELD, NodeTerm
from gangyard.model.workloads import PodSet, Submission, WorkloadSpec

MAX_POD_SETS = 18
MAX_PODS = 100_000


def validate_submission(submission: Submission, *, spec_is_valid: bool = False) -> None:
    """Raises InvalidInputError, with a line for each faulty field."""
    findings = Findings(Rigour.WEBHOOK)
    NAME.check(submission.name, "name", findings)
    SHORT_NAME.check(submission.namespace, "namespace", findings)
    check_labels(submission.labels, "labels", findings)
    if submission.priority is not None:
        _check_range(submission.priority, INT32_MIN, "priority", findings)
    if submission.pod_priority_class:
        NAME.check(submission.pod_priority_class, "pod_priority_class", findings)
    if not spec_is_valid:
        _check_submitted_spec(submission.spec, submission.namespace, findings)
    findings.raise_errors()


def _check_submitted_spec(spec: WorkloadSpec, namespace: str, findings: Findings) -> None:
    check_spec(spec, findings)
    field, spelling = "spec.volcano_queue", queue_spelling(spec.shared_queue)
    key = read_queue_key(spelling, namespace, field, findings)
    if key and key != spec.shared_queue:
        findings.error(field, f"{quoted(spec.shared_queue)} belongs to another namespace")
    # A template's readers make these checks themselves, with its own field names.
    for index, pod_set in enumerate(spec.pod_sets[:MAX_POD_SETS]):
        field = f"spec.pod_sets[{index}]"
        check_pod_rules(pod_set.rules, f"{field}.rules", findings)
        if pod_set.anatomy or not CARD_RESOURCES.isdisjoint(pod_set.requests):
            check_anatomy(pod_set, field, findings)
    # Kueue takes a Job that is scaled to nothing. Here it is a count that was left out.
    if spec.pod_sets and not any(pod_set.count for pod_set in spec.pod_sets):
        findings.error("spec.pod_sets[0].count", "the workload needs at least one pod")


def check_spec(spec: WorkloadSpec, findings: Findings) -> None:
    if spec.queue or not spec.shared_queue:
        NAME.check(spec.queue, "spec.queue", findings)
    if spec.priority_class:
        NAME.check(spec.priority_class, "spec.priority_class", findings)
    _check_range(spec.priority, INT32_MIN, "spec.priority", findings)
    if spec.max_run_seconds is not None:
        _check_range(spec.max_run_seconds, 1, "spec.max_run_seconds", findings)
    if spec.lease_seconds is not None:
        _check_range(spec.lease_seconds, 1, "spec.lease_seconds", findings)
    if not 1 <= len(spec.pod_sets) <= MAX_POD_SETS:
        findings.error(
            "spec.pod_sets", f"must have 1 to {MAX_POD_SETS} pod sets, not {len(spec.pod_sets)}"
        )
        return
    names = set()
    pods = 0
    shrinks = False
    for index, pod_set in enumerate(spec.pod_sets):
        field = f"spec.pod_sets[{index}]"
        _check_pod_set(pod_set, field, findings)
        if pod_set.name in names:
            findings.error(f"{field}.name", f"another pod set is also named {quoted(pod_set.name)}")
        names.add(pod_set.name)
        if pod_set.min_count is not None:
            if shrinks:
                findings.error(f"{field}.min_count", "only one pod set may have a minimum count")
            shrinks = True
        most = pod_set.count + pod_set.spare
        if pods <= MAX_PODS < pods + most:
            name = "max_count" if pod_set.spare else "count"
            findings.error(f"{field}.{name}", f"a workload may have at most {MAX_PODS:,} pods")
        pods += most
    check_groups(spec, findings)
    if spec.affinity:
        check_affinity(spec.affinity, spec, findings)


def _check_range(value: int, least: int, field: str, findings: Findings) -> None:
    if not least <= value <= INT32_MAX:
        findings.error(field, f"must be from {least} to {INT32_MAX}, not {value}")


def _check_pod_set(pod_set: PodSet, field: str, findings: Findings) -> None:
    SHORT_NAME.check(pod_set.name, f"{field}.name", findings)
    if pod_set.count < 0:
        findings.error(f"{field}.count", f"must be at least 0, not {pod_set.count}")
    elif pod_set.min_count is not None and not 1 <= pod_set.min_count <= pod_set.count:
        findings.error(
            f"{field}.min_count",
            f"must be from 1 to the count of {pod_set.count}, not {pod_set.min_count}",
        )
    if pod_set.spare:
        _check_elastic(pod_set, f"{field}.max_count", findings)
    for name, amount in pod_set.requests.items():
        path = f"{field}.requests[{name}]"
        KEY.check(name, path, findings)
        if name == PODS:
            findings.error(path, "'pods' can't be requested: each pod is counted already")
        elif amount < 0:
            findings.error(path, "must not be negative")
        elif amount * max(1, min(pod_set.count + pod_set.spare, MAX_PODS)) > MAX_AMOUNT:
            findings.error(
                path, "is too large: the total for the pod set must fit a 64-bit integer"
            )
    if pod_set.node_selector:
        check_labels(pod_set.node_selector, f"{field}.node_selector", findings)
    for index, term in enumerate(pod_set.node_affinity):
        _check_term(term, f"{field}.node_affinity[{index}]", findings)
    if pod_set.tolerations:
        check_tolerations(pod_set.tolerations, f"{field}.tolerations", findings)
    if pod_set.topology is not None:
        check_topology(pod_set.topology, pod_set, f"{field}.topology", findings)
    if pod_set.rank_label:
        KEY.check(pod_set.rank_label, f"{field}.rank_label", findings)
    if pod_set.ranking:
        check_ranking(pod_set.ranking, f"{field}.ranking", findings)
    if pod_set.labels:
        check_labels(pod_set.labels, f"{field}.labels", findings)


def _check_elastic(pod_set: PodSet, field: str, findings: Findings) -> None:
    count = pod_set.count
    if pod_set.spare < 0:
        findings.error(field, f"must be at least the count of {count}, not {count + pod_set.spare}")
    elif pod_set.min_count is not None:
        findings.error(field, "can't be combined with min_count: `count` is the minimum")


def _check_term(term: NodeTerm, field: str, findings: Findings) -> None:
    for index, requirement in enumerate(term.labels):
        check_requirement(requirement, f"{field}.labels[{index}]", findings)
    for index, requirement in enumerate(term.fields):
        path = f"{field}.fields[{index}]"
        if requirement.key != NODE_NAME_FIELD or requirement.operator not in ("In", "NotIn"):
            findings.error(path, f"can only test {NODE_NAME_FIELD}, with In or NotIn")
        else:
            check_requirement(requirement, path, findings)
