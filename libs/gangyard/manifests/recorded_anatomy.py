"""A gRPC submission's Anatomy in its Workload, whose one container holds only the total."""

from collections.abc import Mapping

import msgspec

from gangyard.manifests.findings import Findings
from gangyard.manifests.metadata import json_annotation
from gangyard.manifests.quantities import Quantity, read_resources
from gangyard.manifests.shapes import Shape, shaped_strictly
from gangyard.model.devices import Anatomy, CardFilter, Container
from gangyard.model.resources import format_resources

ANATOMY_ANNOTATION = "gangyard.dev/anatomy"


class _Container(Shape, omit_defaults=True):
    requests: dict[str, Quantity] = {}
    ends_before_start: bool = False


class _Cards(Shape, omit_defaults=True):
    mode: str = ""
    models: list[str] = []
    not_models: list[str] = []
    ids: list[str] = []
    not_ids: list[str] = []


class _Anatomy(Shape, omit_defaults=True):
    containers: list[_Container] = []
    guaranteed: bool = False
    numa_policy: str = ""
    cards: _Cards | None = None


def write_recorded_anatomy(anatomy: Anatomy) -> str:
    shape = _Anatomy(
        [
            _Container({**format_resources(each.requests)}, each.ends_before_start)
            for each in anatomy.containers
        ],
        anatomy.guaranteed,
        anatomy.numa_policy,
        msgspec.convert(anatomy.cards, _Cards | None, from_attributes=True),
    )
    return msgspec.json.encode(shape).decode()


def read_recorded_anatomy(
    annotations: Mapping[str, str], field: str, findings: Findings
) -> Anatomy | None:
    """`field` is the annotations' path."""
    path = f"{field}[{ANATOMY_ANNOTATION}]"
    body = json_annotation(annotations, ANATOMY_ANNOTATION, dict, field, findings)
    if not (body and (shape := shaped_strictly(body, _Anatomy, findings, path))):
        return None
    containers = tuple(
        Container(
            read_resources(each.requests, f"{path}.containers[{index}].requests", findings),
            each.ends_before_start,
        )
        for index, each in enumerate(shape.containers)
    )
    cards = msgspec.convert(shape.cards, CardFilter | None, from_attributes=True)
    return Anatomy(containers, shape.guaranteed, shape.numa_policy, cards)
