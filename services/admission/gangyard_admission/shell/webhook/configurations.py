"""Which requests the API server sends us.

The webhooks fail closed, so each matches as little as it can: what none matches goes through
while Gangyard is down.
"""

from collections.abc import Collection

from gangyard.kube.crds import WebhookAddress
from gangyard.kube.labels import ROUTE_BIND, ROUTE_DEFAULT, ROUTE_LABEL, ROUTE_PIN
from gangyard.manifests.annotations import PREFIX
from gangyard.manifests.kinds import KINDS, KUEUE_GROUP, Json, Kind, group_of
from gangyard.manifests.metadata import QUEUE_LABEL
from gangyard.model.selectors import NAMESPACE_NAME_LABEL, Requirement, Selector
from gangyard.model.settings import Settings
from gangyard_admission.shell.kubernetes.jobs import job_controls
from gangyard_admission.shell.kubernetes.namespaces import manageable_namespaces
from gangyard_admission.shell.webhook import pod_rows
from gangyard_admission.shell.webhook.queues import CHECKED_KINDS

MANAGED_LABEL = "gangyard.dev/managed"

# Each is a route of the server, and the first part of a webhook's name.
JOBS, UNLABELLED_JOBS, PODS, QUEUES = "jobs", "unlabelled-jobs", "pods", "queues"
DEFAULT_QUEUE_JOBS = "default-queue-jobs"
CRON_JOBS = "cron-jobs"
SHARED_QUEUES, QUEUE_DELETIONS = "volcano-queues", "volcano-queue-deletions"
VOLCANO_JOBS = "volcano-jobs"

_POD_RULE = {
    "apiGroups": [""],
    "apiVersions": ["v1"],
    "resources": ["pods"],
    "operations": ["CREATE"],
}
# Both versions, so that a refusal names fields as the user spelt them.
_QUEUE_RULE = {
    "apiGroups": [KUEUE_GROUP],
    "apiVersions": ["v1beta2", "v1beta1"],
    "resources": [KINDS[kind].plural for kind in CHECKED_KINDS],
    "operations": ["CREATE", "UPDATE"],
}
_SHARED_QUEUE_RULE = {
    "apiGroups": ["scheduling.volcano.sh"],
    "apiVersions": ["v1beta1"],
    "resources": ["queues", "namespacequeues"],
    "operations": ["CREATE", "UPDATE"],
}
_VOLCANO_JOB_RULE = {
    "apiGroups": ["batch.volcano.sh"],
    "apiVersions": ["v1alpha1"],
    "resources": ["jobs"],
    "operations": ["CREATE", "UPDATE"],
}
_TREE_CHANGED = " || ".join(
    f"object.{field} != oldObject.{field}"
    for field in (
        "?spec",
        "metadata.?annotations[?'volcano.sh/hierarchy']",
        "metadata.?annotations[?'volcano.sh/hierarchy-weights']",
    )
)
_CRON_JOB_LABELLED = " || ".join(
    f"object.{metadata}.?labels[?'{QUEUE_LABEL}'].hasValue()"
    for metadata in ("metadata", "spec.jobTemplate.?metadata")
)
_ANNOTATED = (
    f"object.metadata.?annotations.orValue({{}}).exists(key, key.startsWith('{PREFIX}') && "
    "object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key])"
)


def mutating_webhooks(address: WebhookAddress, settings: Settings) -> list[Json]:
    """A Job that loses its label meets them in this order: released, then held anew."""
    queue, old_queue = (f"{o}.metadata.?labels[?'{QUEUE_LABEL}']" for o in ("object", "oldObject"))
    jobs = _job_rules(settings)
    unlabelled = Requirement(QUEUE_LABEL, "DoesNotExist")
    route, old_route = (
        f"{o}.?spec.?template.?metadata.?labels[?'{ROUTE_LABEL}']" for o in ("object", "oldObject")
    )
    rerouted = (
        f"has(object.metadata.ownerReferences) && {old_route}.hasValue() && {route} != {old_route}"
    )
    lost = f"{old_queue}.hasValue() && !{queue}.hasValue()"
    removed = _if_created_or("queue-removed", f"{lost} || {rerouted}")
    return [
        _webhook(address, JOBS, jobs, Requirement(QUEUE_LABEL, "Exists"))
        | _if_created_or("queue-changed", f"{queue} != {old_queue} || {rerouted}"),
        _webhook(address, UNLABELLED_JOBS, jobs, unlabelled)
        | removed
        | {"namespaceSelector": _label_selector(_opted_in(settings))},
        _webhook(address, DEFAULT_QUEUE_JOBS, jobs, unlabelled)
        | removed
        | {"namespaceSelector": default_queue_selector(settings, ())},
        _webhook(address, VOLCANO_JOBS, _VOLCANO_JOB_RULE)
        | _if_created_or("spec-changed", "object.?spec != oldObject.?spec"),
        _webhook(
            address,
            PODS,
            _POD_RULE,
            Requirement(ROUTE_LABEL, "In", (ROUTE_BIND, ROUTE_PIN, ROUTE_DEFAULT)),
        )
        | {"reinvocationPolicy": "IfNeeded"},
        *(
            _from_row(address, row) | {"reinvocationPolicy": "IfNeeded"}
            for row in pod_rows.MUTATING_ROWS
        ),
        *(
            _from_row(address, row) | {"namespaceSelector": _label_selector(_opted_in(settings))}
            for row in pod_rows.OPTED_IN_ROWS
        ),
        *(
            _from_row(address, row) | {"namespaceSelector": default_queue_selector(settings, ())}
            for row in pod_rows.DEFAULT_QUEUE_ROWS
        ),
    ]


def validating_webhooks(address: WebhookAddress) -> list[Json]:
    changed = _if_created_or("queue-changed", f"object.?spec != oldObject.?spec || {_ANNOTATED}")
    return [
        _webhook(address, QUEUES, _QUEUE_RULE) | changed,
        _from_row(address, pod_rows.UPDATES_ROW),
        _from_row(address, pod_rows.RESIZES_ROW),
        _webhook(address, CRON_JOBS, _rule(KINDS["CronJob"]))
        | {"matchConditions": [{"name": "labelled", "expression": _CRON_JOB_LABELLED}]}
        | {"failurePolicy": "Ignore"},
        _webhook(address, SHARED_QUEUES, _SHARED_QUEUE_RULE)
        | _if_created_or("tree-changed", f"{_TREE_CHANGED} || {_ANNOTATED}"),
        # It fails open, or no tenant's namespace could be deleted while Gangyard is down.
        _webhook(address, QUEUE_DELETIONS, _SHARED_QUEUE_RULE | {"operations": ["DELETE"]})
        | {"failurePolicy": "Ignore"},
    ]


def readdressed(webhook: Json, address: WebhookAddress) -> Json:
    return webhook | {"clientConfig": address.client_config(route_of(webhook))}


def follows_default_queues(webhook: Json) -> bool:
    """Whether its namespaces are those that have a LocalQueue named `default`."""
    return route_of(webhook).startswith("default-queue-")


def route_of(webhook: Json) -> str:
    return str(webhook["name"]).partition(".")[0]


def default_queue_selector(settings: Settings, namespaces: Collection[str]) -> Json:
    if not namespaces:  # `In` needs a value. Every namespace has this label, so none matches.
        return _label_selector((Requirement(NAMESPACE_NAME_LABEL, "DoesNotExist"),))
    listed = Requirement(NAMESPACE_NAME_LABEL, "In", tuple(sorted(namespaces)))
    return _label_selector((listed, *manageable_namespaces(settings)))


def _job_rules(settings: Settings) -> list[Json]:
    """A rule needs no CRD, so jobs are held from the moment when theirs is installed."""
    return [_rule(control.definition.kind) for control in job_controls(settings)]


def _rule(kind: Kind) -> Json:
    return {
        "apiGroups": [group_of(kind.api_version)],
        "apiVersions": [kind.api_version.rpartition("/")[2]],
        "resources": [kind.plural],
        "operations": ["CREATE", "UPDATE"],
    }


def _opted_in(settings: Settings) -> Selector:
    if settings.manage_unlabelled_jobs:
        return manageable_namespaces(settings)
    return (Requirement(MANAGED_LABEL, "In", ("true",)), *manageable_namespaces(settings))


def _webhook(
    address: WebhookAddress, route: str, rule: Json | list[Json], *labels: Requirement
) -> Json:
    return {
        "name": f"{route}.gangyard.dev",
        "clientConfig": address.client_config(route),
        "rules": rule if isinstance(rule, list) else [rule],
        "objectSelector": _label_selector(labels),
        "namespaceSelector": {},
        "failurePolicy": "Fail",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }


def _from_row(address: WebhookAddress, row: pod_rows.Row) -> Json:
    webhook = _webhook(address, row.route, row.rules, *row.labels)
    conditions = [{"name": row.route, "expression": row.condition}]
    return webhook | {"matchConditions": conditions} if row.condition else webhook


def _if_created_or(name: str, update_expression: str) -> Json:
    expression = f"request.operation == 'CREATE' || {update_expression}"
    return {"matchConditions": [{"name": name, "expression": expression}]}


def _label_selector(selector: Selector) -> Json:
    """In the form in which the API server returns it, so that the two can be compared."""
    expressions = [
        {"key": r.key, "operator": r.operator} | ({"values": list(r.values)} if r.values else {})
        for r in selector
    ]
    return {"matchExpressions": expressions} if expressions else {}
