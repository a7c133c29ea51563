"""Kubernetes' claims, volumes and storage classes, cut down to what the core needs."""

import msgspec
from msgspec.structs import replace

from gangyard.manifests.findings import Findings
from gangyard.manifests.pod_rules import CLASS_ANNOTATION, ClaimSpec, read_claim_spec
from gangyard.manifests.quantities import Quantity, read_amount
from gangyard.manifests.selectors import NodeTermShape, read_requirements
from gangyard.model.pod_rules import Volume
from gangyard.model.selectors import Requirement
from gangyard_placement.core.rules.queries import NamedClaim
from gangyard_placement.core.rules.storage import (
    EVERYWHERE,
    PersistentVolume,
    StorageClass,
    VolumeClaim,
)

SELECTED_NODE = "volume.kubernetes.io/selected-node"

_BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_DEFAULT_CLASS = (
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
)


class _Struct(msgspec.Struct, rename="camel"):
    pass


class _Reference(_Struct):
    namespace: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class _Metadata(_Struct):
    name: str
    uid: str
    resource_version: str
    creation_timestamp: str
    namespace: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: list[_Reference] = []
    deletion_timestamp: str | None = None


class KubeObject(_Struct):
    metadata: _Metadata


class _Status(_Struct):
    phase: str = ""


class KubeClaim(KubeObject):
    spec: ClaimSpec
    status: _Status


class _NodeTerms(_Struct):
    node_selector_terms: list[NodeTermShape]


class _NodeAffinity(_Struct):
    required: _NodeTerms | None = None


class _VolumeSpec(_Struct):
    capacity: dict[str, Quantity] = {}
    access_modes: tuple[str, ...] = ()
    volume_mode: str = ""
    storage_class_name: str = ""
    volume_attributes_class_name: str = ""
    node_affinity: _NodeAffinity | None = None
    claim_ref: _Reference | None = None


class KubeVolume(KubeObject):
    spec: _VolumeSpec
    status: _Status


class _LabelValues(_Struct):
    key: str
    values: tuple[str, ...]


class _Topology(_Struct):
    match_label_expressions: list[_LabelValues] = []


class KubeClass(KubeObject):
    provisioner: str
    volume_binding_mode: str = ""
    allowed_topologies: list[_Topology] = []


def read_claim(claim: KubeClaim) -> VolumeClaim:
    metadata = claim.metadata
    wants = read_claim_spec(claim.spec, metadata.annotations, "spec", Findings())
    return VolumeClaim(
        NamedClaim(metadata.namespace, metadata.name),
        # The API server has given it the default class already, if there was one.
        replace(wants, storage_class=wants.storage_class or ""),
        metadata.uid,
        volume=claim.spec.volume_name,
        bound=bool(claim.spec.volume_name) and _BIND_COMPLETED in metadata.annotations,
        lost=claim.status.phase == "Lost",
        terminating=metadata.deletion_timestamp is not None,
        selected_node=metadata.annotations.get(SELECTED_NODE, ""),
        owner=next((each.uid for each in metadata.owner_references if each.controller), ""),
    )


def read_volume(volume: KubeVolume) -> PersistentVolume:
    metadata, spec = volume.metadata, volume.spec
    reach = EVERYWHERE
    if spec.node_affinity and spec.node_affinity.required:
        # Kubernetes tests a volume's affinity on labels alone, and takes any field as met.
        reach = tuple(
            read_requirements(term.match_expressions)
            for term in spec.node_affinity.required.node_selector_terms
            if term.match_expressions or term.match_fields
        )
    offers = Volume(
        storage_class=metadata.annotations.get(CLASS_ANNOTATION, spec.storage_class_name),
        size=read_amount("storage", spec.capacity.get("storage", 0), "capacity", Findings()),
        access_modes=spec.access_modes,
        block=spec.volume_mode == "Block",
        attributes_class=spec.volume_attributes_class_name,
    )
    claim = spec.claim_ref
    return PersistentVolume(
        metadata.name,
        offers,
        reach,
        metadata.labels,
        claim=NamedClaim(claim.namespace, claim.name) if claim else None,
        claim_uid=claim.uid if claim else "",
        available=volume.status.phase == "Available" and metadata.deletion_timestamp is None,
    )


def read_class(storage_class: KubeClass) -> StorageClass:
    metadata, allowed = storage_class.metadata, storage_class.allowed_topologies
    reach = tuple(
        tuple(Requirement(each.key, "In", each.values) for each in term.match_label_expressions)
        for term in allowed
        if term.match_label_expressions
    )
    is_default = any(metadata.annotations.get(key) == "true" for key in _DEFAULT_CLASS)
    return StorageClass(
        metadata.name,
        waits=storage_class.volume_binding_mode == "WaitForFirstConsumer",
        provisions=storage_class.provisioner != _NO_PROVISIONER,
        reach=reach if allowed else EVERYWHERE,
        default_since=metadata.creation_timestamp if is_default else None,
    )
