"""Runs every check over one reading of the cluster."""

from typing import NamedTuple

from gangyard.kube.client import Kube
from gangyard_cli.inputs import Given
from gangyard_cli.migration.preflight.adoption import check_adoption
from gangyard_cli.migration.preflight.configuration import check_installations
from gangyard_cli.migration.preflight.features import (
    check_kueue_features,
    check_volcano_features,
)
from gangyard_cli.migration.preflight.findings import Finding
from gangyard_cli.migration.preflight.linting import judge
from gangyard_cli.migration.preflight.snapshot import take_snapshot
from gangyard_cli.migration.preflight.versions import check_crds, check_kubernetes
from gangyard_cli.migration.preflight.work import Census, find_work


class Survey(NamedTuple):
    """Blockers come first."""

    findings: list[Finding]
    not_checked: list[str]
    adopted: Census


async def survey(kube: Kube, given: Given) -> Survey:
    snapshot = await take_snapshot(kube)
    work = find_work(snapshot)
    of_peers, assumed = await check_installations(snapshot, given)
    linted, not_checked = judge(snapshot, work, assumed)
    findings = [
        *check_kubernetes(snapshot.version),
        *await check_crds(snapshot),
        *check_kueue_features(snapshot, work, assumed),
        *await check_volcano_features(snapshot),
        *await check_adoption(snapshot, work, assumed),
        *of_peers,
        *linted,
        *snapshot.gaps(),
    ]
    return Survey(sorted(findings, key=lambda each: not each.blocks), not_checked, work.census())


async def blockers(kube: Kube, given: Given) -> list[Finding]:
    return [each for each in (await survey(kube, given)).findings if each.blocks]
