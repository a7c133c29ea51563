"""Kueue's topologyAssignment: v1beta1 lists domains, and v1beta2 packs them into slices."""

import os
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from gangyard.errors import InvalidInputError
from gangyard.manifests.findings import Findings, quoted
from gangyard.manifests.kinds import Json
from gangyard.manifests.shapes import Positive, Shape, shaped
from gangyard.manifests.submissions import MAX_PODS
from gangyard.model.selectors import HOSTNAME_LABEL

# Limits of Kueue's schema.
_MAX_SLICES = 1000
_MAX_TEXT = 63
# Neighbours tend to share more of their names than the whole list does.
_DOMAINS_PER_SLICE = 256


class Domain(NamedTuple):
    """One value for each level, and the number of pods there."""

    values: tuple[str, ...]
    pods: int


class _Roots(Shape):
    roots: list[str]
    prefix: str = ""
    suffix: str = ""


class _Values(Shape):
    universal: str = ""
    individual: _Roots | None = None


class _Counts(Shape):
    universal: Positive | None = None
    individual: list[Positive] = []


class _Slice(Shape):
    domain_count: Positive
    values_per_level: list[_Values]
    pod_counts: _Counts


class _Domain(Shape):
    values: list[str]
    count: Positive


class _Assignment(Shape):
    levels: list[str]
    slices: list[_Slice] = []
    domains: list[_Domain] = []


def encode_nodes(nodes: Sequence[str]) -> Json:
    """A v1beta2 topologyAssignment for one node name per pod, in rank order."""
    domains = [Domain((node,), len(list(run))) for node, run in groupby(nodes)]
    return {"levels": [HOSTNAME_LABEL], "slices": pack(domains)}


def decode_nodes(topology_assignment: Json) -> tuple[str, ...]:
    """One node name per pod, in rank order, from either version."""
    domains = unpack(topology_assignment)
    if topology_assignment["levels"][-1:] != [HOSTNAME_LABEL]:
        raise InvalidInputError(f"topologyAssignment.levels: does not end in {HOSTNAME_LABEL}")
    if sum(domain.pods for domain in domains) > MAX_PODS:
        raise InvalidInputError(f"topologyAssignment: has more than {MAX_PODS:,} pods")
    return tuple(domain.values[-1] for domain in domains for _ in range(domain.pods))


def unpack(topology_assignment: Json) -> list[Domain]:
    findings = Findings()
    shape = shaped(topology_assignment, _Assignment, findings, "topologyAssignment")
    findings.raise_errors()
    assert shape is not None
    if sum(each.domain_count for each in shape.slices) > MAX_PODS:
        raise InvalidInputError(f"topologyAssignment: has more than {MAX_PODS:,} domains")
    domains = [Domain(tuple(each.values), each.count) for each in shape.domains]
    for index, each in enumerate(shape.slices):
        size, counts = each.domain_count, each.pod_counts
        columns = [_unpack_values(values, size) for values in each.values_per_level]
        pods = [counts.universal] * size if counts.universal else counts.individual
        if {len(pods), *map(len, columns)} != {size} or not columns:
            raise InvalidInputError(
                f"topologyAssignment.slices[{index}]: does not list {size} domains"
            )
        domains += map(Domain, zip(*columns, strict=True), pods)
    if any(len(domain.values) != len(shape.levels) for domain in domains):
        raise InvalidInputError(
            "topologyAssignment: a domain does not have one value for each level"
        )
    return domains


def _unpack_values(values: _Values, size: int) -> list[str]:
    if (packed := values.individual) is None:
        return [values.universal] * size
    return [f"{packed.prefix}{root}{packed.suffix}" for root in packed.roots]


def pack(domains: Sequence[Domain]) -> list[Json]:
    """Slices that keep the domains' order."""
    slices = [
        each
        for start in range(0, len(domains), _DOMAINS_PER_SLICE)
        for each in _slices(domains[start : start + _DOMAINS_PER_SLICE])
    ]
    if len(slices) > _MAX_SLICES:
        raise InvalidInputError(
            f"the names do not fit the {_MAX_SLICES} slices of a topologyAssignment"
        )
    return slices


def _slices(domains: Sequence[Domain]) -> Iterator[Json]:
    levels = [
        _pack_values(column) for column in zip(*(each.values for each in domains), strict=True)
    ]
    if all(levels):
        counts = [each.pods for each in domains]
        yield {
            "domainCount": len(domains),
            "valuesPerLevel": levels,
            "podCounts": {"universal": counts[0]}
            if len(set(counts)) == 1
            else {"individual": counts},
        }
    elif len(domains) == 1:
        name = quoted(max(domains[0].values, key=len))
        raise InvalidInputError(
            f"{name} is too long: a topologyAssignment holds {3 * _MAX_TEXT} characters"
        )
    else:
        yield from _slices(domains[: len(domains) // 2])
        yield from _slices(domains[len(domains) // 2 :])


def _pack_values(values: Sequence[str]) -> Json | None:
    """None if the values differ in more than a root can hold."""
    if len(set(values)) == 1 and len(values[0]) <= _MAX_TEXT:
        return {"universal": values[0]}
    prefix = _shared_start(values)
    rests = [value[len(prefix) :] for value in values]
    suffix = _shared_start([rest[::-1] for rest in rests])[::-1]
    roots = [rest.removesuffix(suffix) for rest in rests]
    if max(map(len, roots)) > _MAX_TEXT:
        return None
    affixes = {name: text for name, text in (("prefix", prefix), ("suffix", suffix)) if text}
    return {"individual": {"roots": roots, **affixes}}


def _shared_start(texts: Sequence[str]) -> str:
    return os.path.commonprefix(list(texts))[:_MAX_TEXT]  # noqa: RUF071 (these are not paths)
