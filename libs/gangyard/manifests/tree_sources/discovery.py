"""Reads Volcano's `networkTopologyDiscovery` configuration."""

import re
from typing import Any

from gangyard.manifests.documents import Document, inside_config_map, parse
from gangyard.manifests.durations import Duration, read_milliseconds
from gangyard.manifests.files import ManifestFile
from gangyard.manifests.findings import Findings, ManifestError, Rigour, closest, quoted, sentence
from gangyard.manifests.kinds import Json
from gangyard.manifests.names import NAME, SHORT_NAME
from gangyard.manifests.settings.topology import check_levels, read_endpoint
from gangyard.manifests.shapes import KubernetesShape, S, conform, shaped
from gangyard.model.selectors import HOSTNAME_LABEL
from gangyard.model.topology import LabelTree
from gangyard.model.topology_settings import Discovery, LabelSource, ObjectName, UfmSource

SOURCE = "volcano"
CONFIG_KEY = "volcano-controller.conf"
# In `Discovery.faulty`, these stand for a whole entry. No tree can have such a name.
UFM_ENTRY, LABEL_ENTRY = "/ufm", "/label"

_LIST = "networkTopologyDiscovery"
_DEFAULT_INTERVAL_MS = 3_600_000


# Volcano ignores fields that it doesn't know, so here they are warnings too.
class _SecretRef(KubernetesShape):
    name: str
    namespace: str


class _Credentials(KubernetesShape):
    secret_ref: _SecretRef | None = None


class _Entry(KubernetesShape):
    source: str
    enabled: bool = False
    interval: Duration = "0"
    credentials: _Credentials | None = None
    config: dict[str, Any] = {}


class _Configuration(KubernetesShape):
    network_topology_discovery: list[dict[str, Any]] = []


class _Level(KubernetesShape):
    node_label: str


class _Labels(KubernetesShape):
    network_topology_types: dict[str, list[_Level]]


class _Ufm(KubernetesShape):
    endpoint: str
    insecure_skip_verify: bool = False


def read_discovery(file: ManifestFile) -> Discovery:
    """Takes the configuration, or manifests that hold its ConfigMap. Raises ManifestError."""
    documents = parse([file])
    for document in documents:
        if (inner := inside_config_map(document, CONFIG_KEY)) is not None:
            documents = inner
            break
    bare = [document for document in documents if "kind" not in document.body]
    if len(bare) != 1:
        cause = f"needs one {_LIST} list, or a ConfigMap with the key {CONFIG_KEY}"
        raise ManifestError([sentence(file.name, cause)])
    return _read(bare[0])


def _read(document: Document) -> Discovery:
    findings = Findings(Rigour.FILE)
    shape = _checked(document.body, _Configuration, "", findings)
    if shape and not shape.network_topology_discovery:
        findings.error(_LIST, "lists no source")
    types: dict[str, LabelSource | None] = {}
    ufm, enabled, broken = None, [], []
    for index, body in enumerate(shape.network_topology_discovery if shape else ()):
        field, own = f"{_LIST}[{index}]", Findings(Rigour.FILE)
        entry, source = _checked(body, _Entry, field, own), body.get("source")
        if not (entry.enabled if entry else body.get("enabled") is not False):
            findings.warnings += own.errors + own.warnings
            continue
        if source in enabled:
            own.warn(field, f"is ignored, as in Volcano: {source} is already enabled")
        elif entry is None:
            pass
        elif source == "label":
            types = _read_labels(entry.config, f"{field}.config", own)
        elif source == "ufm":
            ufm = _read_ufm(entry, field, own)
        elif meant := closest(entry.source, ("label", "ufm")):
            own.error(f"{field}.source", f"unknown source; did you mean {meant}?")
        else:
            cause = f"{quoted(entry.source)} is not supported, only label and ufm"
            own.warn(f"{field}.source", cause)
        findings.warnings += own.warnings
        if source in ("label", "ufm"):
            for fault in own.errors:
                findings.warn(fault.field, f"{fault.cause}; the entry is not used")
            if own.errors and source not in enabled:
                broken.append(UFM_ENTRY if source == "ufm" else LABEL_ENTRY)
        else:
            # Nobody can tell which trees it was meant to give, so all stay as they were.
            findings.errors += own.errors
        enabled.append(source)
    if findings.errors:
        raise ManifestError([sentence(document.locate(e.field), *e) for e in findings.errors])
    problems = (sentence(document.locate(each.field), *each) for each in findings.warnings)
    faulty = (*broken, *(tree for tree, source in types.items() if not source))
    return Discovery(tuple(filter(None, types.values())), ufm, tuple(problems), faulty)


def _checked(body: Json, shape: type[S], field: str, findings: Findings) -> S | None:
    conformed = conform(body, shape, findings, field)
    return None if findings.errors else shaped(conformed, shape, findings, field)


def _read_labels(config: Json, field: str, findings: Findings) -> dict[str, LabelSource | None]:
    """By tree, with None for a type that can't be used."""
    shape = _checked(config, _Labels, field, findings)
    sources: dict[str, LabelSource | None] = {}
    for name, levels in (shape.network_topology_types if shape else {}).items():
        path = f"{field}.networkTopologyTypes[{name}]"
        tree = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")
        labels = [level.node_label for level in levels]
        own = Findings(Rigour.FILE)
        SHORT_NAME.check(tree, path, own)
        check_levels(labels, path, own)
        if tree in sources:
            own.error(path, f"another type already gives the tree {tree}")
        if len(labels) == 1 and not own.errors:
            own.error(path, f"needs {HOSTNAME_LABEL} as its last level")
        # As in Volcano, one bad type costs only its own tree.
        for fault in own.errors:
            findings.warn(fault.field, f"{fault.cause}; the type is not used")
        sources.setdefault(tree, None)
        if not own.errors:
            if labels[-1] != HOSTNAME_LABEL:
                findings.warn(path, f"as in Volcano, the last level, {labels[-1]}, makes no tier")
            sources[tree] = LabelSource(LabelTree(tree, tuple(labels[:-1])), f"{SOURCE} label")
    return sources


def _read_ufm(entry: _Entry, field: str, findings: Findings) -> UfmSource | None:
    shape = _checked(entry.config, _Ufm, f"{field}.config", findings)
    if shape is None:
        return None
    secret = entry.credentials.secret_ref if entry.credentials else None
    if secret:
        NAME.check(secret.name, f"{field}.credentials.secretRef.name", findings)
        SHORT_NAME.check(secret.namespace, f"{field}.credentials.secretRef.namespace", findings)
    interval = read_milliseconds(entry.interval, f"{field}.interval", findings)
    source = UfmSource(
        "ufm",
        read_endpoint(shape.endpoint, f"{field}.config.endpoint", findings),
        interval_ms=interval or _DEFAULT_INTERVAL_MS,
        secret=ObjectName(secret.namespace, secret.name) if secret else None,
        verify=not shape.insecure_skip_verify,
        source=f"{SOURCE} ufm",
    )
    return None if findings.errors else source
