"""Runs every check over files, a cluster, or files laid over a cluster."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from gangyard.manifests import Defaults, DefaultsSource, Document, ObjectRef
from gangyard.manifests.bundle import Reading, examine
from gangyard.manifests.findings import Findings, Rigour, Topic
from gangyard.manifests.jobs import JOB_KINDS
from gangyard.manifests.objects import SUBMITTED_KINDS, ref_of
from gangyard.manifests.volcano.pod_groups import GROUP_SHAPES
from gangyard.model.settings import Settings
from gangyard.model.topology import Node, TreeRequest
from gangyard.model.wording import some
from gangyard.model.workloads import State, Submission
from gangyard_cli.lint.capacity import check_capacity
from gangyard_cli.lint.gangs import check_gangs
from gangyard_cli.lint.ineffective import check_effects
from gangyard_cli.lint.jobs import check_jobs
from gangyard_cli.lint.live import Cluster
from gangyard_cli.lint.problems import Problem, Rule
from gangyard_cli.lint.reading import Parsed, own_problems, subject_of
from gangyard_cli.lint.references import check_references
from gangyard_cli.lint.subjects import Scope, Subject
from gangyard_cli.lint.trees import check_trees
from gangyard_cli.lint.waiting import without_settled_work
from gangyard_cli.simulation.scenario import build_topology, laid_over
from gangyard_topology.shell.sources.once import read_once

Check = Callable[[Scope], Iterator[Problem]]

_CHECKS = (check_references, check_effects, check_capacity, check_trees, check_jobs, check_gangs)
# A live object of another kind is taken as the services take it: as it is.
_POLICY_KINDS = (
    *("ClusterQueue", "Cohort", "LocalQueue", "ResourceFlavor"),
    *("Queue", "NamespaceQueue"),
)


@dataclass
class Verdicts:
    problems: list[Problem]
    not_checked: list[str]
    objects: int


def lint(parsed: Parsed, cluster: Cluster | None, settings: Settings | None) -> Verdicts:
    """With files and a cluster, leaves out what is wrong in the cluster without the files too."""
    verdicts = run_checks(parsed, cluster, settings)
    has_files = parsed.documents or parsed.problems
    if cluster and has_files and not all(each.document.file for each in verdicts.problems):
        alone = run_checks(Parsed(), cluster, settings)
        before = {(p.rule, p.ref, p.field) for p in alone.problems}
        new = [
            p
            for p in verdicts.problems
            if p.document.file or (p.rule, p.ref, p.field) not in before
        ]
        if older := len(verdicts.problems) - len(new):
            verdicts.not_checked.append(
                f"the cluster's own findings ({older:,}): lint it without -f to see them"
            )
        verdicts.problems = new
    if cluster and cluster.forbidden:
        cause = f"the result is incomplete: you may not list {some(cluster.forbidden, 60)}"
        fix = "lint as a user who may list them in all namespaces"
        verdicts.problems.append(
            Problem(False, Rule.UNLISTED_KIND, Document({}), None, "", cause, fix)
        )
    return verdicts


def run_checks(
    parsed: Parsed,
    cluster: Cluster | None,
    settings: Settings | None,
    checks: Sequence[Check] = _CHECKS,
) -> Verdicts:
    """Each object's own faults, and those that `checks` find between objects."""
    known = settings or Settings()
    defaults = Defaults(partial=True, job_kinds=known.job_kinds, tpu=known.tpu)
    live = [Document(body) for body in cluster.objects] if cluster else []
    given = without_settled_work(parsed.documents)
    readings = [reading_of(each, defaults) for each in laid_over(live, given, defaults)]
    entries = examine(readings, defaults)
    for entry in entries:
        if isinstance(entry.value, DefaultsSource):
            defaults.apply(entry.value)
    not_checked = [*_skipped(readings), *(cluster.not_checked if cluster else ())]
    if len(given) < len(parsed.documents):
        not_checked.append(
            "work saved from a cluster that has started or ended, or repeats its job"
        )

    def trees(nodes: Sequence[Node]) -> list[TreeRequest]:
        requests, left_out = read_once(known.topology.sources, nodes)
        not_checked.extend(f"the trees of {source}" for source in left_out)
        return requests

    scope = Scope(
        subjects={},
        jobs=[],
        topology=build_topology(entries, trees, cluster.state if cluster else None, []),
        settings=settings,
        is_live=cluster is not None,
        unreadable_text=parsed.unreadable_text,
        unlisted=frozenset(cluster.unlisted if cluster else ()),
        not_checked=not_checked,
    )
    by_document = {id(entry.document): entry for entry in entries}
    subjects = []
    for reading in readings:
        if subject := subject_of(reading, by_document.get(id(reading.document)), defaults):
            subjects.append(subject)
            scope.subjects.setdefault(subject.ref, subject)
    scope.jobs += (each for each in subjects if each.submission or each.ref.kind in SUBMITTED_KINDS)
    scope.jobs += _waiting_workloads(cluster, scope)
    _name_gaps(scope)
    problems = [*parsed.problems, *_problems(scope, subjects, checks)]
    return Verdicts(problems, not_checked, len(subjects))


def reading_of(document: Document, defaults: Defaults) -> Reading:
    ref = ref_of(document.body, defaults)
    live_rigour = Rigour.WEBHOOK if ref.kind in _POLICY_KINDS else Rigour.STORED
    findings = Findings(Rigour.FILE if document.file else live_rigour)
    # A Workload holds what its job looked up, but a job may be waiting for it.
    findings.keeps_references |= ref.kind in JOB_KINDS
    # They name the constraints that can't be honoured.
    findings.keeps_warnings |= ref.kind in SUBMITTED_KINDS or ref.kind in GROUP_SHAPES
    return Reading(document, ref, findings)


def _waiting_workloads(cluster: Cluster | None, scope: Scope) -> Iterator[Subject]:
    """A running Gangyard gives them translated. A job in the files replaces its namesake."""
    given = {(each.ref.namespace, each.ref.name) for each in scope.jobs}
    for each in cluster.state.workloads if cluster and cluster.state else ():
        if each.status.state is State.WAITING and (each.namespace, each.name) not in given:
            ref = ObjectRef("Workload", each.namespace, each.name)
            job = Submission(each.namespace, each.name, each.spec, each.labels)
            yield Subject(ref, Document({}), Findings(), job)


def _skipped(readings: Sequence[Reading]) -> Iterator[str]:
    kinds = defaultdict(set)
    for _, ref, findings in readings:
        for finding, topic in findings.topics.items():
            if topic is Topic.SKIPPED:
                kinds[finding.cause.removeprefix("skipped: ")].add(ref.kind)
    return (f"{some(names)}: {why}" for why, names in kinds.items())


def _name_gaps(scope: Scope) -> None:
    if scope.unlisted:
        scope.leave_out(f"kinds that you may not list: {some(scope.unlisted, 60)}")
    if not scope.knows_nodes:
        faulty = "Node" in scope.by_kind or "Node" in scope.unreadable_words
        why = "a Node has errors" if faulty else "no Node was read"
        scope.leave_out(f"capacity, resource names and room for gangs: {why}")


def _problems(scope: Scope, subjects: Sequence[Subject], checks: Sequence[Check]) -> list[Problem]:
    """A field that is at fault in itself is not also blamed for what follows from that."""
    own: list[Problem] = []
    for each in subjects:
        is_queued = bool(each.submission and scope.is_queued(each.submission))
        own += own_problems(each.document, each.ref, each.findings, is_queued)
    faulty = {(id(each.document), each.field) for each in own if each.is_error}
    found = (problem for check in checks for problem in check(scope))
    across = [each for each in found if (id(each.document), each.field) not in faulty]
    worse = {(id(each.document), each.field) for each in across if each.is_error and each.field}
    return [*(each for each in own if (id(each.document), each.field) not in worse), *across]
