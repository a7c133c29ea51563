"""Reads the `topology` section of Gangyard's Configuration."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from gangyard.manifests.durations import Duration, read_period
from gangyard.manifests.findings import Findings, quoted
from gangyard.manifests.names import KEY, LABEL_VALUE, NAME, SHORT_NAME
from gangyard.manifests.shapes import Shape
from gangyard.model.selectors import HOSTNAME_LABEL
from gangyard.model.topology import LabelTree
from gangyard.model.topology_settings import (
    DiscoverySource,
    LabelSource,
    ObjectName,
    SlurmSource,
    TopologySettings,
    TreeSource,
    UfmSource,
)

MAX_LEVELS = 16

_EKS_LAYERS = {f"topology.k8s.aws/network-node-layer-{n}": f"layer-{n}" for n in range(1, 5)}
# The tier name of each label, widest first.
_PRESETS = {
    "gke": {f"cloud.google.com/gce-topology-{n}": n for n in ("block", "subblock", "host")},
    # Layers count from the top, so the first three mean the same for every instance type.
    "eks": dict(list(_EKS_LAYERS.items())[:3]),
    "eks-4-layers": _EKS_LAYERS,
    "nvlink": {"nvidia.com/gpu.clique": "clique"},
}
_KINDS = ("preset", "levels", "slurm", "ufm", "volcano")


class _Level(Shape):
    node_label: str
    tier_name: str = ""


class _Slurm(Shape):
    file: str
    interval: Duration = "30s"


class _Ufm(Shape):
    endpoint: str
    username: str = ""
    password_file: str = ""
    token_file: str = ""
    ca_file: str = ""
    insecure_skip_verify: bool = False
    interval: Duration = "5m"
    timeout: Duration = "30s"


class _ConfigMap(Shape):
    name: str = "volcano-controller-configmap"
    namespace: str = "volcano-system"


class _Volcano(Shape):
    file: str = ""
    config_map: _ConfigMap | None = None
    interval: Duration = None


class _Source(Shape):
    tree: str = ""
    preset: Literal["gke", "eks", "eks-4-layers", "nvlink"] | None = None
    levels: list[_Level] | None = None
    slurm: _Slurm | None = None
    ufm: _Ufm | None = None
    volcano: _Volcano | None = None


class _Outputs(Shape):
    hyper_nodes: list[str] | None = None
    node_labels: list[str] | None = None


class TopologyShape(Shape):
    sources: list[_Source] = []
    outputs: _Outputs = msgspec.field(default_factory=_Outputs)


def read_topology(shape: TopologyShape, folder: Path, findings: Findings) -> TopologySettings:
    sources: dict[str, TreeSource] = {}
    for index, entry in enumerate(shape.sources):
        field = f"topology.sources[{index}]"
        kinds = [kind for kind in _KINDS if getattr(entry, kind) is not None]
        if len(kinds) != 1:
            advice = "; start each source with its own '-'" if kinds else ""
            findings.error(field, f"needs exactly one of {', '.join(_KINDS)}{advice}")
            continue
        if entry.volcano:
            if "" in sources:
                findings.error(f"{field}.volcano", "may be given only once")
            if entry.tree:
                findings.error(f"{field}.tree", "Volcano's configuration names its own trees")
            sources[""] = _read_volcano(entry.volcano, folder, f"{field}.volcano", findings)
            continue
        tree = entry.tree or entry.preset or ("" if entry.levels is not None else kinds[0])
        SHORT_NAME.check(tree, f"{field}.tree", findings)
        if tree and tree in sources:
            findings.error(f"{field}.tree", f"another source already gives the tree {quoted(tree)}")
        sources[tree] = _read_source(entry, tree, folder, field, findings)
    return TopologySettings(
        _read_trees(shape.outputs.hyper_nodes, "topology.outputs.hyperNodes", findings),
        _read_trees(shape.outputs.node_labels, "topology.outputs.nodeLabels", findings),
        tuple(sources.values()),
    )


def check_levels(labels: Sequence[str], field: str, findings: Findings) -> None:
    """`field` is a list of `{nodeLabel}`."""
    findings.at_most(MAX_LEVELS, len(labels), field, "levels")
    if not set(labels) - {HOSTNAME_LABEL}:
        findings.error(field, f"needs a level above {HOSTNAME_LABEL}")
    for index, label in enumerate(labels[:MAX_LEVELS]):
        path = f"{field}[{index}].nodeLabel"
        KEY.check(label, path, findings)
        if label in labels[:index]:
            findings.error(path, f"{quoted(label)} is listed twice")
        elif label == HOSTNAME_LABEL and index != len(labels) - 1:
            findings.error(path, f"{label} must be last: list the widest level first")


def read_endpoint(text: str, field: str, findings: Findings) -> str:
    """A UFM's base URL. It is never quoted in an error, as it may hold a password."""
    url = text if "://" in text else f"https://{text}"
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if "@" in url:
        findings.error(field, "must not hold credentials")
    elif not sound or any(each in url for each in "?# ") or not url.isprintable():
        findings.error(field, "must be an address such as https://ufm.example.com:8443")
    return url.rstrip("/")


def _read_trees(names: list[str] | None, field: str, findings: Findings) -> tuple[str, ...] | None:
    if names is None:
        return None
    for index, name in enumerate(names):
        NAME.check(name, f"{field}[{index}]", findings)
    return tuple(dict.fromkeys(names))


def _read_source(
    entry: _Source, tree: str, folder: Path, field: str, findings: Findings
) -> TreeSource:
    if entry.preset:
        tiers = _PRESETS[entry.preset]
        return LabelSource(LabelTree(tree, (*tiers,), (*tiers.values(),)), f"preset {entry.preset}")
    if entry.slurm:
        if not entry.slurm.file:
            findings.error(f"{field}.slurm.file", "is required")
        interval = read_period(entry.slurm.interval, f"{field}.slurm.interval", findings)
        return SlurmSource(tree, _path(folder, entry.slurm.file), interval)
    if entry.ufm:
        return _read_ufm(entry.ufm, tree, folder, f"{field}.ufm", findings)
    return _read_levels(entry.levels or [], tree, f"{field}.levels", findings)


def _read_levels(levels: list[_Level], tree: str, field: str, findings: Findings) -> LabelSource:
    labels = tuple(level.node_label for level in levels)
    check_levels(labels, field, findings)
    names = tuple(level.tier_name or level.node_label for level in levels)
    for index, level in enumerate(levels[:MAX_LEVELS]):
        path = f"{field}[{index}].tierName"
        LABEL_VALUE.check(level.tier_name, path, findings)
        if level.tier_name and level.node_label == HOSTNAME_LABEL:
            findings.error(path, "a single node is tier 0, which can't be renamed")
        elif level.tier_name and level.tier_name in (*names[:index], *names[index + 1 :]):
            findings.error(path, f"{quoted(level.tier_name)} names two tiers")
    return LabelSource(LabelTree(tree, labels, names), "labels")


def _read_ufm(shape: _Ufm, tree: str, folder: Path, field: str, findings: Findings) -> UfmSource:
    given = (bool(shape.username), bool(shape.password_file), bool(shape.token_file))
    if given not in ((True, True, False), (False, False, True)):
        findings.error(field, "needs either username and passwordFile, or tokenFile")
    endpoint = read_endpoint(shape.endpoint, f"{field}.endpoint", findings)
    if endpoint.lower().startswith("http://"):
        findings.warn(f"{field}.endpoint", "over http, the credentials travel unencrypted")
        if shape.ca_file:
            findings.error(f"{field}.caFile", "needs an https endpoint")
    if shape.ca_file and shape.insecure_skip_verify:
        findings.error(f"{field}.caFile", "can't be used with insecureSkipVerify")
    return UfmSource(
        tree,
        endpoint,
        interval_ms=read_period(shape.interval, f"{field}.interval", findings),
        timeout_ms=read_period(shape.timeout, f"{field}.timeout", findings),
        username=shape.username,
        password_file=_path(folder, shape.password_file),
        token_file=_path(folder, shape.token_file),
        ca_file=_path(folder, shape.ca_file),
        verify=not shape.insecure_skip_verify,
    )


def _read_volcano(shape: _Volcano, folder: Path, field: str, findings: Findings) -> DiscoverySource:
    if shape.file:
        if shape.config_map:
            findings.error(field, "takes a file or a configMap, not both")
        source = DiscoverySource(_path(folder, shape.file))
        if shape.interval is None:
            return source
        return replace(
            source, interval_ms=read_period(shape.interval, f"{field}.interval", findings)
        )
    if shape.interval is not None:
        findings.warn(f"{field}.interval", "has no effect: a ConfigMap is watched")
    config_map = shape.config_map or _ConfigMap()
    NAME.check(config_map.name, f"{field}.configMap.name", findings)
    SHORT_NAME.check(config_map.namespace, f"{field}.configMap.namespace", findings)
    return DiscoverySource(config_map=ObjectName(config_map.namespace, config_map.name))


def _path(folder: Path, text: str) -> str:
    return str(folder / text) if text else ""
