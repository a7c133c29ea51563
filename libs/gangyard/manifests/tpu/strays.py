"""Refuses a slice annotation that stands where it asks for nothing."""

from collections.abc import Iterable, Mapping

from gangyard.manifests.findings import Findings
from gangyard.manifests.metadata import Metadata
from gangyard.manifests.templates import Template
from gangyard.manifests.tpu.keys import SLICE_TOPOLOGY_ANNOTATION, TPU
from gangyard.manifests.tpu.slices import NO_SLICE, asks_for_chips


def slice_mentions(places: Mapping[str, Mapping[str, str] | None]) -> tuple[str, ...]:
    """The fields that give a shape, among these maps by their own fields."""
    return tuple(
        f"{field}[{SLICE_TOPOLOGY_ANNOTATION}]".lstrip(".")
        for field, marks in places.items()
        if (marks or {}).get(SLICE_TOPOLOGY_ANNOTATION) not in (None, "", NO_SLICE)
    )


def refuse_stray_slices(
    owner: Metadata, templates: Mapping[str, Template], others: Iterable[str], findings: Findings
) -> None:
    """`templates` are by field. `others` are mentions in places that only some kinds have."""
    with_chips = [field for field, each in templates.items() if asks_for_chips(each.spec)]
    marked = {
        field
        for field, each in templates.items()
        if each.metadata.annotations.get(SLICE_TOPOLOGY_ANNOTATION)
    }
    if marked.intersection(with_chips) or len(marked) == len(templates):
        return
    places = {"metadata.annotations": owner.annotations, "metadata.labels": owner.labels}
    for field, each in templates.items():
        places[f"{field}.metadata.labels"] = each.metadata.labels
        places[f"{field}.spec.nodeSelector"] = each.spec.node_selector
    homes = " or ".join(f"{field}.metadata.annotations".lstrip(".") for field in with_chips)
    home = homes or f"the annotations of a pod template with a {TPU} limit"
    for field in dict.fromkeys((*slice_mentions(places), *others)):
        findings.broken_rule(field, f"asks for no slice here; put it in {home}")
