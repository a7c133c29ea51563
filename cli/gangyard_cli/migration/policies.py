"""The admission policies of a takeover: the placeholder for queued jobs, and the CRDs' guard."""

import asyncio
import json
from collections.abc import Sequence
from functools import partial

from gangyard.errors import GangyardError
from gangyard.kube.client import Kube
from gangyard.kube.crds.definitions import OWNER, OWNER_LABEL
from gangyard.kube.crds.peers import ADMISSION_API, KUEUE, PEERS, WEBHOOK_KINDS
from gangyard.kube.labels import PLACEMENT_GATE, ROUTE_DEFAULT, ROUTE_LABEL
from gangyard.kube.objects import Json, create_if_absent, find
from gangyard.kube.placeholder import PLACEHOLDER, PROBE, policy_paths, until_placeholder
from gangyard.manifests.kinds import KINDS, group_of
from gangyard.manifests.metadata import DEFAULT_QUEUE, QUEUE_LABEL
from gangyard.model.selectors import NAMESPACE_NAME_LABEL, Requirement, Selector
from gangyard.model.settings import Settings
from gangyard_cli.migration.peer_configuration import find_configurations
from gangyard_cli.migration.peers import path_to, used_crds
from gangyard_cli.migration.saved import Original
from gangyard_cli.migration.steps import Step
from gangyard_cli.migration.sweep import listed

GUARD = "gangyard-takeover-guard"
# We can ask one API server whether it enforces a policy. Others reload theirs once a second.
OTHER_SERVERS_SECONDS = 1.0

_LIST_SECONDS = 10
_VOLCANO_JOBS = group_of(KINDS["VolcanoJob"].api_version)
_NOT_SYSTEM = Requirement(NAMESPACE_NAME_LABEL, "NotIn", ("kube-system", "gangyard-system"))


async def has_policy(kube: Kube, name: str) -> bool:
    return all([await find(kube, path) for path in policy_paths(name)])


async def guard_crds(kube: Kube) -> None:
    names = [name for peer in PEERS for name in used_crds(peer)]
    rule = _rule("apiextensions.k8s.io", ["customresourcedefinitions"], "DELETE")
    message = (
        "Gangyard keeps its queues and jobs in this CRD, and they would be deleted with it. To "
        f"delete it anyway, first delete the ValidatingAdmissionPolicyBinding {GUARD}"
    )
    await _add(kube, GUARD, [rule | {"resourceNames": names}], "false", message)


async def plan_placeholder(kube: Kube, originals: Sequence[Original], until: str) -> list[Step]:
    """For the time in which the peers' webhooks among `originals` are out, and so are ours."""
    parked = [each for each in originals if each.kind in WEBHOOK_KINDS]
    if not parked or await _has_our_webhooks(kube):
        return []
    webhooks = [h for each in parked if each.peer == KUEUE.name for h in each.fields["webhooks"]]
    sentence = f"refuse new queued jobs until {until}, with the ValidatingAdmissionPolicy"
    return [Step(f"{sentence} {PLACEHOLDER}", partial(_set_placeholder, kube, webhooks))]


async def _has_our_webhooks(kube: Kube) -> bool:
    """The validating ones are written only once the API server has called the mutating ones."""
    ours = [await find(kube, path_to(kind, OWNER)) for kind in WEBHOOK_KINDS]
    return all(each and each.get("webhooks") for each in ours)


async def _set_placeholder(kube: Kube, kueue_webhooks: Sequence[Json]) -> None:
    """Returns once it is in force."""
    if await _has_our_webhooks(kube):  # A leader has started since the plan, and won't lift it.
        return
    kinds = {"batch": {"jobs"}, _VOLCANO_JOBS: {"jobs"}}
    for rule in (rule for webhook in kueue_webhooks for rule in webhook.get("rules", ())):
        for group in set(rule["apiGroups"]) - {"", KUEUE.group}:
            kinds.setdefault(group, set()).update(rule["resources"])
    rules = [_rule(group, sorted(kinds[group]), "CREATE", "UPDATE") for group in sorted(kinds)]
    rules += [_rule("", ["pods"], "CREATE")]
    rules += [_rule("", ["configmaps"], "CREATE") | {"resourceNames": [PROBE]}]

    queue, old_queue = (f"{o}.metadata.?labels[?'{QUEUE_LABEL}']" for o in ("object", "oldObject"))
    # What a job's controller creates was admitted with the job.
    is_exempt = (
        "object.metadata.?ownerReferences.orValue([]).exists(o, o.kind == 'DaemonSet' || "
        f"o.kind != 'CronJob' && o.apiVersion.split('/')[0] in {sorted(kinds.keys() - {'apps'})})"
    )
    # The chart's own Jobs, Deployments and pods end the refusal, in whichever namespace they are.
    is_charts = "object.metadata.?labels[?'app.kubernetes.io/name'].orValue('') == 'gangyard'"
    # Uninstall's copy of a waiting pod: only uninstall lifts this gate.
    is_copy = (
        "request.resource.resource == 'pods' && "
        f"object.spec.?schedulingGates.orValue([]).exists(g, g.name == '{PLACEMENT_GATE}') && "
        f"object.metadata.?labels[?'{ROUTE_LABEL}'].orValue('') == '{ROUTE_DEFAULT}'"
    )
    namespaces = await _opted_in(kube) if kueue_webhooks else None
    opted_in = _matches(namespaces) if namespaces else "false"
    is_queued = (
        f"request.resource.resource == 'configmaps' || request.resource.group == '{_VOLCANO_JOBS}'"
        f" || {queue}.hasValue() || !{is_exempt} && !({is_charts}) && ({opted_in})"
    )
    may_be_created = f"{is_copy} || !({is_queued})"
    passes = f"request.operation == 'UPDATE' ? {queue} == {old_queue} : {may_be_created}"
    message = (
        "This cluster is changing schedulers, so no queued work is taken: try again shortly. It "
        "ends when Gangyard has started, or `gangyard uninstall` has finished"
    )
    await _add(kube, PLACEHOLDER, rules, passes, message)
    await until_placeholder(kube, is_in_force=True)
    await asyncio.sleep(OTHER_SERVERS_SECONDS)


async def _opted_in(kube: Kube) -> Selector | None:
    """The namespaces where jobs are queued without the label. If in doubt, all."""
    configurations = await find_configurations(kube)
    try:
        of_kueue = (each.examine()[0] for each in configurations if each.peer == KUEUE.name)
        settings = next(of_kueue, Settings())
        async with asyncio.timeout(_LIST_SECONDS):  # Its conversion may point nowhere.
            named = f"metadata.name={DEFAULT_QUEUE}"
            queues = listed(kube, KINDS["LocalQueue"], fieldSelector=named)
            namespaces = tuple([each["metadata"]["namespace"] async for each in queues])
    except (GangyardError, TimeoutError):
        return (_NOT_SYSTEM,)
    managed = (_NOT_SYSTEM, *(settings.managed_namespaces or ()))
    if settings.manage_unlabelled_jobs:
        return managed
    return (Requirement(NAMESPACE_NAME_LABEL, "In", namespaces), *managed) if namespaces else None


def _matches(selector: Selector) -> str:
    """In CEL. A policy's own selector would apply to all of its rules."""
    terms = []
    for each in selector:
        labels, key = "namespaceObject.metadata.labels", json.dumps(each.key)
        term = f"{key} in {labels}"
        if each.values:
            term += f" && {labels}[{key}] in {json.dumps(each.values)}"
        terms.append(f"({term})" if each.operator in ("In", "Exists") else f"!({term})")
    return " && ".join(terms)


def _rule(group: str, resources: list[str], *operations: str) -> Json:
    return {
        "apiGroups": [group],
        "apiVersions": ["*"],
        "resources": resources,
        "operations": operations,
    }


async def _add(kube: Kube, name: str, rules: list[Json], passes: str, message: str) -> None:
    """Keeps one that exists: it was made while all of the peers' webhooks could be seen."""
    validation = {"expression": passes, "message": message, "reason": "Forbidden"}
    specs = (
        {"matchConstraints": {"resourceRules": rules}, "validations": [validation]},
        {"policyName": name, "validationActions": ["Deny"]},
    )
    head = {"apiVersion": ADMISSION_API, "metadata": {"name": name, "labels": {OWNER_LABEL: OWNER}}}
    for path, spec in zip(policy_paths(name), specs, strict=True):
        await create_if_absent(kube, path, head | {"spec": spec})
