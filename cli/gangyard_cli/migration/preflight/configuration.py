"""The peers' configuration and flags: what must be passed on, and what has no effect here."""

import re
from collections.abc import Iterator
from pathlib import Path

from gangyard.manifests import Document, Json, ManifestError, ManifestFile, parse
from gangyard.manifests.findings import Finding as Remark
from gangyard.manifests.findings import sentence
from gangyard.manifests.kueue_settings import KueueShape
from gangyard.manifests.paths import read
from gangyard.manifests.settings import KUEUE_KEY, examine_documents
from gangyard.manifests.volcano.pod_groups import SCHEDULER_NAMES
from gangyard.manifests.volcano.scheduler_settings import CONFIG_KEY
from gangyard.model.settings import ReadinessPolicy, Settings
from gangyard.model.topology_settings import DiscoverySource
from gangyard.model.wording import some
from gangyard_cli.migration.preflight.findings import BLOCKS, WARNS, Finding, Rule, about
from gangyard_cli.migration.preflight.installations import Installation, find_installations
from gangyard_cli.migration.preflight.snapshot import Snapshot

_KUEUE = "app.kubernetes.io/name=kueue,control-plane=controller-manager"
_CONTROLLER_KEY, _ADMISSION_KEY = "volcano-controller.conf", "volcano-admission.conf"
_FIRST_MINOR_WITH_DEADLINE = 19

# The peer's settings behind each of ours.
_SPELLINGS = {
    "share_rules": "fairSharing",
    "usage_decay": "admissionFairSharing",
    "readiness": "waitForPodsReady",
    "excluded_prefixes": "resources",
    "transformations": "resources",
    "ignore_uncovered_resources": "resources",
    "manage_unlabelled_jobs": "manageJobsWithoutQueueName",
    "managed_namespaces": "managedJobsNamespaceSelector",
    "copied_label_keys": "integrations.labelKeysToCopy",
    "finished_retention_ms": "objectRetentionPolicies",
    "deactivated_retention_ms": "objectRetentionPolicies",
    "sharing": "its actions and plugins, which decide on evictions and shares",
    "packing_weights": "binpack",
}
# They concern Kueue's own process, or what is in use is judged by the objects.
_PLUMBING = frozenset((*KueueShape.unread.split(), "namespace", "integrations.frameworks"))
# Volcano's stock file has the first three. Gangyard does the work of the others unasked.
_HARMLESS = re.compile(
    r"plugin '(conformance|overcommit|nodeorder)'|deviceshare\.(VGPU|GPUSharing|GPUNumber)Enable"
)
# Without these plugins, pods would go to nodes that they are kept off today.
_FENCING = re.compile(r"plugin '(extender|nodegroup|tdm)'")
# Each with the value that changes nothing, and whether another blocks.
_SCHEDULER_FLAGS = {
    "default-queue": ("default", BLOCKS),
    "node-selector": ("", BLOCKS),
    "scheduler-sharding-mode": ("none", BLOCKS),
    "plugins-dir": ("", WARNS),
    "priority-class": ("true", WARNS),
    "feature-gates": ("", WARNS),
}
_SEE = "see docs/compatibility.md for what Gangyard does instead"


async def check_installations(
    snapshot: Snapshot, settings: Settings | None
) -> tuple[list[Finding], Settings]:
    """Also returns what the work is judged by: `settings`, or else the peers' own."""
    findings: list[Finding] = []
    kueues = await find_installations(snapshot, _KUEUE, KUEUE_KEY, "kueue-manager-config")
    schedulers = await find_installations(
        snapshot, "app=volcano-scheduler", CONFIG_KEY, "volcano-scheduler-configmap"
    )
    readable: list[Document] = []
    for each, key in (*((e, KUEUE_KEY) for e in kueues), *((e, CONFIG_KEY) for e in schedulers)):
        if each.config_map:
            findings += _check_configuration(each.config_map, key, settings, readable)
    for each in kueues:
        findings += _check_flags(each, {"feature-gates": ("", WARNS)})
        findings += _check_deadline(each, settings)
    for each in schedulers:
        findings += _check_flags(each, _SCHEDULER_FLAGS)
    agents = await find_installations(snapshot, "app=agent-scheduler")
    for each in (*schedulers, *agents):
        findings += await _check_scheduler_names(snapshot, each)
    for each in await find_installations(snapshot, "app=volcano-admission", _ADMISSION_KEY):
        findings += _check_resource_groups(each)
    for each in await find_installations(
        snapshot,
        "app=volcano-controller",
        usual_name="volcano-controller-configmap",
        key=_CONTROLLER_KEY,
    ):
        findings += _check_discovery(each, settings)
    return findings, settings or examine_documents(readable, Path())[0]


def _documents(config_map: Json, key: str) -> list[Document]:
    return parse([ManifestFile(key, config_map["data"][key].encode())])


def _setting(installation: Installation, key: str, name: str) -> object:
    """None also if the text is no YAML, which the peer could not read either."""
    try:
        documents = _documents(installation.config_map, key) if installation.config_map else []
    except ManifestError:
        return None
    return documents[0].body.get(name) if documents else None


def _check_configuration(
    config_map: Json, key: str, settings: Settings | None, readable: list[Document]
) -> Iterator[Finding]:
    """Adds it to `readable` if it is."""
    try:
        documents = _documents(config_map, key)
        theirs, readings = examine_documents(documents, Path())
        errors = [sentence(*each) for _, findings in readings for each in findings.errors]
    except ManifestError as error:
        errors = error.errors
    if errors:
        cause = f"Gangyard can't read the peer's configuration: {some(errors, 3)}"
        fix = "give Gangyard a corrected copy with --config"
        yield from about([config_map], settings is None, Rule.PEER_CONFIGURATION, cause, fix)
        return
    readable += documents
    yield from _not_passed_on(config_map, theirs, settings)
    remarks = [each for _, findings in readings for each in findings.warnings]
    for blocks in (BLOCKS, WARNS):
        lines = [sentence(*each) for each in remarks if _weigh(each) is blocks]
        cause = f"the peer's configuration has what Gangyard lacks: {some(lines, 20)}"
        fix = "keep pods off those nodes with taints or affinity, and remove it" if blocks else _SEE
        yield from about(
            [config_map] if lines else [], blocks, Rule.INEFFECTIVE_SETTING, cause, fix
        )


def _weigh(remark: Remark) -> bool | None:
    """Whether it blocks. None if it is not worth a word."""
    text = sentence(*remark)
    if remark.field in _PLUMBING or _HARMLESS.search(text):
        return None
    return bool(_FENCING.search(text))


def _not_passed_on(
    config_map: Json, theirs: Settings, settings: Settings | None
) -> Iterator[Finding]:
    """A value of the operator's own is a choice. The default in place of the peer's is a loss."""
    stock = Settings()
    lost = {
        spelling
        for name, spelling in _SPELLINGS.items()
        if getattr(theirs, name) != getattr(stock, name) == getattr(settings or stock, name)
    }
    metadata = config_map["metadata"]
    yield from about(
        [config_map] if lost else [],
        settings is not None,
        Rule.PEER_CONFIGURATION,
        f"Gangyard must be given the peer's configuration, for {some(lost, 20)}",
        f"save `kubectl -n {metadata['namespace']} get configmap {metadata['name']} -o yaml`, and "
        "give it to Gangyard with --config",
    )


def _check_flags(peer: Installation, flags: dict[str, tuple[str, bool]]) -> Iterator[Finding]:
    for name, (usual, blocks) in flags.items():
        if peer.deployment and (values := [each for each in peer.flag(name) if each != usual]):
            cause = f"the peer runs with --{name}={','.join(values)}, which Gangyard lacks"
            yield from about([peer.deployment], blocks, Rule.INEFFECTIVE_SETTING, cause, _SEE)


def _check_deadline(kueue: Installation, settings: Settings | None) -> Iterator[Finding]:
    tags = (re.search(r"kueue:v0\.(\d+)\.", image) for image in kueue.images)
    is_older = any(tag and int(tag[1]) < _FIRST_MINOR_WITH_DEADLINE for tag in tags)
    is_stock = (settings or Settings()).readiness == ReadinessPolicy()
    if (
        kueue.deployment
        and is_older
        and is_stock
        and not _setting(kueue, KUEUE_KEY, "waitForPodsReady")
    ):
        yield from about(
            [kueue.deployment],
            WARNS,
            Rule.PEER_CONFIGURATION,
            "this Kueue waits for pods without end, and Gangyard requeues a job whose pods are not "
            "ready after 30 minutes",
            "set waitForPodsReady.timeout, or featureGates.DisableWaitForPodsReady, in --config",
        )


async def _check_scheduler_names(snapshot: Snapshot, peer: Installation) -> list[Finding]:
    findings: list[Finding] = []
    for name in sorted(set(peer.flag("scheduler-name")).difference(SCHEDULER_NAMES)):
        findings += about(
            await snapshot.pods_of(name),
            BLOCKS,
            Rule.UNSUPPORTED_FEATURE,
            f"Volcano schedules these under the name {name}, and Gangyard answers only to "
            f"{' and '.join(SCHEDULER_NAMES)}",
            "change the schedulerName in their templates",
        )
    return findings


def _check_resource_groups(admission: Installation) -> Iterator[Finding]:
    if admission.config_map and _setting(admission, _ADMISSION_KEY, "resourceGroups"):
        yield from about(
            [admission.config_map],
            BLOCKS,
            Rule.UNSUPPORTED_FEATURE,
            "Volcano's webhook gives pods a scheduler and constraints by resourceGroups, "
            "and Gangyard's does not",
            "set those in the templates, or with a mutating policy of your own",
        )


def _check_discovery(controller: Installation, settings: Settings | None) -> Iterator[Finding]:
    entries = _setting(controller, _CONTROLLER_KEY, "networkTopologyDiscovery")
    is_on = isinstance(entries, list) and any(read(each, ("enabled",)) for each in entries)
    sources = settings.topology.sources if settings else ()
    if controller.config_map and is_on and not any(isinstance(e, DiscoverySource) for e in sources):
        yield from about(
            [controller.config_map],
            WARNS,
            Rule.PEER_CONFIGURATION,
            "Volcano's controller discovers the network, and its HyperNodes would no longer follow "
            "the nodes",
            "add `volcano: {}` to topology.sources in --config",
        )
