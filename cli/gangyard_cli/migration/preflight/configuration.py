"""The peers' configuration and flags: what would be lost, and what has no effect here."""

import re
from collections.abc import Iterator

from gangyard.manifests import Json, ManifestError, ObjectRef
from gangyard.manifests.findings import Finding as Remark
from gangyard.manifests.findings import sentence
from gangyard.manifests.paths import read
from gangyard.manifests.settings.kueue import KueueShape
from gangyard.manifests.volcano.pod_groups import SCHEDULER_NAMES
from gangyard.model.settings import ReadinessPolicy, Settings
from gangyard.model.topology_settings import DiscoverySource
from gangyard.model.wording import some
from gangyard_cli.inputs import Given
from gangyard_cli.migration.carrying import combined
from gangyard_cli.migration.peer_configuration import PeerConfiguration
from gangyard_cli.migration.preflight.findings import BLOCKS, WARNS, Finding, Rule, about
from gangyard_cli.migration.preflight.installations import (
    configurations_of,
    containers_of,
    find_installations,
    flag_values,
)
from gangyard_cli.migration.preflight.snapshot import Snapshot

_CONTROLLER_KEY, _ADMISSION_KEY = "volcano-controller.conf", "volcano-admission.conf"
_FIRST_MINOR_WITH_DEADLINE = 19
_NO_DEADLINE = "DisableWaitForPodsReady=true"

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
# Volcano's stock file has the first two. Gangyard does the work of the others unasked.
_HARMLESS = re.compile(
    r"plugin '(overcommit|nodeorder)'|deviceshare\.(VGPU|GPUSharing|GPUNumber)Enable"
)
# It is in the stock file too, where no action evicts the pods that it would shield.
_SHIELDING = "plugin 'conformance'"
# Without these plugins, pods would go to nodes that they are kept off today.
_FENCING = re.compile(r"plugin '(extender|nodegroup|tdm)'")
# Each with the value that Gangyard has too, and whether another blocks.
_FLAGS = {
    "default-queue": ("default", BLOCKS),
    "node-selector": ("", BLOCKS),
    "scheduler-sharding-mode": ("none", BLOCKS),
    "plugins-dir": ("", WARNS),
    "priority-class": ("true", WARNS),
    "inherit-owner-annotations": ("true", WARNS),
    "feature-gates": (_NO_DEADLINE, WARNS),
}
_FENCE = "keep pods off those nodes with taints or affinity, and take the plugin out"
_SEE = "see docs/compatibility.md for what Gangyard does instead"


async def check_installations(snapshot: Snapshot, given: Given) -> tuple[list[Finding], Settings]:
    """Also returns the settings that Gangyard would run with."""
    found = await find_installations(snapshot)
    findings: list[Finding] = []
    settings = given.settings
    for source in found.configurations:
        is_replaced = source.peer in given.peers
        try:
            theirs, readings = source.examine()
        except ManifestError as error:
            if not is_replaced:
                cause = f"Gangyard can't read {source.title}: {some(error.errors, 3)}"
                fix = source.how_to_override()
                findings.append(_finding(source, BLOCKS, Rule.PEER_CONFIGURATION, cause, fix))
            continue
        findings += _without_effect(source, [w for _, each in readings for w in each.warnings])
        if is_replaced:
            findings += _dropped(source, theirs, given.settings)
        else:
            settings = combined(settings, theirs)
    for each in (*found.kueues, *found.schedulers, *found.others):
        findings += check_flags(each)
    if not any(_setting(each, "waitForPodsReady") for each in found.configurations):
        findings += _check_deadline(snapshot, found.kueues, settings)
    for each in (*found.schedulers, *found.agent_schedulers):
        findings += await _check_scheduler_names(snapshot, each)
    for each in found.others:
        for configuration in await configurations_of(snapshot, each, _ADMISSION_KEY):
            findings += _check_resource_groups(configuration)
        for configuration in await configurations_of(snapshot, each, _CONTROLLER_KEY):
            findings += _check_discovery(configuration, settings)
    return findings, settings


def _finding(source: PeerConfiguration, blocks: bool, rule: Rule, cause: str, fix: str) -> Finding:
    return Finding(
        blocks, rule, cause, fix, (ObjectRef("ConfigMap", source.namespace, source.name),)
    )


def _setting(source: PeerConfiguration, name: str) -> object:
    """None also if the text is no YAML, which the peer could not read either."""
    try:
        return next((each.body.get(name) for each in source.documents()), None)
    except ManifestError:
        return None


def _without_effect(source: PeerConfiguration, remarks: list[Remark]) -> Iterator[Finding]:
    if not re.search("preempt|reclaim", str(_setting(source, "actions"))):
        remarks = [each for each in remarks if _SHIELDING not in sentence(*each)]
    for blocks, fix in ((BLOCKS, _FENCE), (WARNS, _SEE)):
        if lines := [sentence(*each) for each in remarks if _weigh(each) is blocks]:
            cause = f"in {source.peer}'s configuration: {'; '.join(lines)}"
            yield _finding(source, blocks, Rule.INEFFECTIVE_SETTING, cause, fix)


def _weigh(remark: Remark) -> bool | None:
    """Whether it blocks. None if it is not worth a word."""
    text = sentence(*remark)
    if remark.field in _PLUMBING or _HARMLESS.search(text):
        return None
    return bool(_FENCING.search(text))


def _dropped(source: PeerConfiguration, theirs: Settings, settings: Settings) -> Iterator[Finding]:
    """A value of the operator's own is a choice. The default in place of the peer's is a loss."""
    stock = Settings()
    if lost := {
        spelling
        for name, spelling in _SPELLINGS.items()
        if getattr(theirs, name) != getattr(stock, name) == getattr(settings, name)
    }:
        yield _finding(
            source,
            WARNS,
            Rule.PEER_CONFIGURATION,
            f"--config replaces {source.peer}'s configuration, and drops {some(lost, 20)}",
            f"add them to it, or take its document for {source.peer} out",
        )


def check_flags(deployment: Json) -> Iterator[Finding]:
    for name, (usual, blocks) in _FLAGS.items():
        if values := [each for each in flag_values(deployment, name) if each not in (usual, "")]:
            cause = f"it runs with --{name}={','.join(values)}, which Gangyard lacks"
            yield from about([deployment], blocks, Rule.INEFFECTIVE_SETTING, cause, _SEE)


def _check_deadline(
    snapshot: Snapshot, kueues: list[Json], settings: Settings
) -> Iterator[Finding]:
    def waits_without_end(kueue: Json) -> bool:
        if _NO_DEADLINE in flag_values(kueue, "feature-gates"):
            return True
        tags = (re.search(r"kueue:v0\.(\d+)\.", each["image"]) for each in containers_of(kueue))
        minors = [int(tag[1]) for tag in tags if tag]
        if not minors:
            snapshot.not_checked.append(
                "whether Kueue is older than 0.19, and so waits for pods without end where "
                "Gangyard waits 30 minutes: its image names no version"
            )
        return any(minor < _FIRST_MINOR_WITH_DEADLINE for minor in minors)

    if settings.readiness == ReadinessPolicy():
        yield from about(
            filter(waits_without_end, kueues),
            WARNS,
            Rule.PEER_CONFIGURATION,
            "this Kueue waits for pods without end, and Gangyard requeues a job whose pods are not "
            "ready after 30 minutes",
            "set waitForPodsReady.timeout, or featureGates.DisableWaitForPodsReady, in a copy of "
            "its configuration, and give that with --config",
        )


async def _check_scheduler_names(snapshot: Snapshot, scheduler: Json) -> list[Finding]:
    findings: list[Finding] = []
    for name in sorted(set(flag_values(scheduler, "scheduler-name")).difference(SCHEDULER_NAMES)):
        findings += about(
            await snapshot.pods_of(name),
            BLOCKS,
            Rule.UNSUPPORTED_FEATURE,
            f"Volcano schedules these under the name {name}, and Gangyard answers only to "
            f"{' and '.join(SCHEDULER_NAMES)}",
            "change the schedulerName in their templates",
        )
    return findings


def _check_resource_groups(source: PeerConfiguration) -> Iterator[Finding]:
    if _setting(source, "resourceGroups"):
        yield _finding(
            source,
            BLOCKS,
            Rule.UNSUPPORTED_FEATURE,
            "Volcano's webhook gives pods a scheduler and constraints by resourceGroups, and "
            "Gangyard's does not",
            "set those in the templates, or with a mutating policy of your own",
        )


def _check_discovery(source: PeerConfiguration, settings: Settings) -> Iterator[Finding]:
    entries = _setting(source, "networkTopologyDiscovery")
    is_on = isinstance(entries, list) and any(read(each, ("enabled",)) for each in entries)
    ours = settings.topology.sources
    if is_on and not any(isinstance(each, DiscoverySource) for each in ours):
        yield _finding(
            source,
            WARNS,
            Rule.PEER_CONFIGURATION,
            "Volcano's controller discovers the network, and its HyperNodes would no longer follow "
            "the nodes",
            "add `volcano: {}` to topology.sources in --config",
        )
