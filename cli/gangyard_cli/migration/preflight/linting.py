"""Lint's verdicts, as far as a takeover changes them, with those of one kind made one."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from gangyard.errors import InvalidInputError
from gangyard.manifests import KINDS, Defaults, Document, Json, ObjectRef, translate_object
from gangyard.manifests.findings import sentence
from gangyard.manifests.jobs import JOB_KINDS
from gangyard.manifests.kinds import V1BETA2
from gangyard.manifests.objects import read_object, ref_of
from gangyard.manifests.paths import read
from gangyard.manifests.roles import template_of
from gangyard.manifests.unsupported import workload_gaps
from gangyard.manifests.volcano.job.spec import TASK_NAME
from gangyard.manifests.volcano.queue_names import ROOT
from gangyard.model.settings import Settings
from gangyard_cli.lint.capacity import check_capacity
from gangyard_cli.lint.gangs import check_gangs
from gangyard_cli.lint.linter import reading_of, run_checks
from gangyard_cli.lint.live import Cluster
from gangyard_cli.lint.problems import Problem, Rule
from gangyard_cli.lint.reading import Parsed, own_problems
from gangyard_cli.lint.references import check_references
from gangyard_cli.lint.trees import check_trees
from gangyard_cli.lint.waiting import kind_id, owners_of, without_settled_work
from gangyard_cli.migration.bodies import annotations_of, labels_of, uid_of
from gangyard_cli.migration.preflight.findings import BLOCKS, Finding, about
from gangyard_cli.migration.preflight.snapshot import Snapshot
from gangyard_cli.migration.preflight.work import (
    Work,
    controller_uid,
    has_started,
    holds_quota,
    is_bound,
    minimum_of,
)

_CHECKS = (check_references, check_capacity, check_trees, check_gangs)
# These are no better and no worse with the peer.
_UNCHANGED = (Rule.MISSING_NAMESPACE_SELECTOR, Rule.NAMESPACE_NOT_SELECTED, Rule.TIME_SLICED_QUOTA)
_CONCURRENT = "spec.concurrentAdmissionPolicy"
# Volcano's scheduler writes the cluster's size there.
_ROOT_LIMITS = ObjectRef("Queue", "", ROOT), "spec"
_DEFERRED = "if an autoscaler adds the nodes, annotate the flavor gangyard.dev/placement: deferred"
_NUMBER = re.compile(r"\d+")


def judge(snapshot: Snapshot, work: Work, settings: Settings) -> tuple[list[Finding], list[str]]:
    """Also returns what could not be checked."""
    listed = [Document(body) for bodies in snapshot.objects.values() for body in bodies]
    bodies = [each.body for each in without_settled_work(listed)]
    loose_pods = []
    for key, pods in work.groups.items():
        minimum = minimum_of(work.pod_groups.get(key, {}))
        if len(pods) >= minimum and not any(map(is_bound, pods)):
            bodies += pods
        else:
            loose_pods += pods
    cluster = Cluster(bodies, snapshot.forbidden | snapshot.failed.keys())
    verdicts = run_checks(Parsed(), cluster, settings, _CHECKS)
    defaults = Defaults(partial=True, job_kinds=settings.job_kinds, tpu=settings.tpu)
    problems = [*verdicts.problems, *_of_started_work(work, loose_pods, defaults)]
    problems += _of_started_jobs(snapshot, work, defaults)
    lost = list(_without_class(snapshot, work))
    telling = (p for p in problems if p.rule not in _UNCHANGED and (p.ref, p.field) != _ROOT_LIMITS)
    return [*lost, *_grouped(telling, defaults)], [*verdicts.not_checked, *snapshot.not_checked]


def _without_class(snapshot: Snapshot, work: Work) -> Iterator[Finding]:
    """Unlike a Workload, a Volcano Job does not remember its priority."""
    names = {None, "", *(each["metadata"]["name"] for each in snapshot.objects["PriorityClass"])}
    started = filter(has_started, work.volcano_jobs) if snapshot.saw("PriorityClass") else ()
    return about(
        (each for each in started if read(each, ("spec", "priorityClassName")) not in names),
        BLOCKS,
        Rule.MISSING_REFERENCE,
        "spec.priorityClassName: the class is gone, so these would run on uncharged and untended",
        "create it again",
    )


def _of_started_work(work: Work, pods: list[Json], defaults: Defaults) -> Iterator[Problem]:
    """Lint leaves it out. It has its room, but must be understood, and may have to start again."""
    started = [*filter(holds_quota, work.workloads), *filter(has_started, work.volcano_jobs)]
    samples = {(controller_uid(pod), annotations_of(pod).get(TASK_NAME)): pod for pod in pods}
    for body in (*started, *samples.values()):
        document, ref, findings = reading_of(Document(body), defaults)
        if ref.kind == "Pod":
            body = _workload_of(body)
            findings.respell(r"spec\.podSets\[0\]\.template\.", "")
        read_object(KINDS[kind_id(body)], body, defaults, findings)
        yield from own_problems(document, ref_of(document.body), findings, is_queued=True)


def _of_started_jobs(snapshot: Snapshot, work: Work, defaults: Defaults) -> Iterator[Problem]:
    """Their Workloads have their pods' templates, but need not have their marks."""
    started = {e["uid"] for each in filter(holds_quota, work.workloads) for e in owners_of(each)}
    for job in (e for kind in JOB_KINDS for e in snapshot.objects[kind] if uid_of(e) in started):
        document, ref, findings = reading_of(Document(job), defaults)
        for gap in workload_gaps(labels_of(job) | annotations_of(job), None):
            gap.report(findings)
        yield from own_problems(document, ref, findings, is_queued=True)


def _workload_of(pod: Json) -> Json:
    pod_set = {"name": "main", "count": 1, "template": template_of(pod)}
    return {
        "apiVersion": V1BETA2,
        "kind": "Workload",
        "metadata": {key: pod["metadata"][key] for key in ("namespace", "name")},
        "spec": {"queueName": "any", "priority": 0, "podSets": [pod_set]},
    }


def _grouped(problems: Iterable[Problem], defaults: Defaults) -> Iterator[Finding]:
    groups = defaultdict(list)
    for each in problems:
        # The same field of a pod lies elsewhere in each kind of job.
        field = each.field.rpartition("spec.")[2] if each.rule is not Rule.NEVER_STARTS else ""
        likeness = _NUMBER.sub("", f"{field} {each.fix}")
        groups[_blocks(each, defaults), each.rule, likeness].append(each)
    for (blocks, rule, _), alike in groups.items():
        first = alike[0]
        cause, fix = sentence(first.field, first.cause), first.fix
        if any(each.cause != first.cause for each in alike):
            cause = f"such as {sentence(str(first.ref or ''), cause)}"
        if rule is Rule.QUOTA_ABOVE_CAPACITY and first.ref and first.ref.kind != "Queue":
            fix = f"{fix}; {_DEFERRED}"
        refs = sorted({each.ref for each in alike if each.ref})
        yield Finding(blocks, rule, cause, fix, tuple(refs))


def _blocks(problem: Problem, defaults: Defaults) -> bool:
    """A stored object that only breaks a rule is taken as it is, until it is edited."""
    if problem.rule is Rule.FLAVOR_WITHOUT_NODES or problem.field == _CONCURRENT:
        return True
    if problem.rule is Rule.INVALID_FIELD:
        return problem.document.body.get("kind") == "Pod" or not _reads(problem, defaults)
    return problem.rule is Rule.UNSUPPORTED_CONSTRAINT and problem.is_error


def _reads(problem: Problem, defaults: Defaults) -> bool:
    try:
        translate_object(problem.document.body, defaults)
    except InvalidInputError:
        return False
    return True
