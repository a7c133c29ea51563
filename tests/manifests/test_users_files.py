"""Manifests from the peers' examples and from published guides."""

import pytest

from gangyard.errors import InvalidInputError
from gangyard.manifests import (
    KINDS,
    Defaults,
    ManifestError,
    parse,
    read_files,
    translate,
    translate_object,
)
from gangyard.model.queues import Quota
from gangyard.model.workloads import TopologyRequest

pytestmark = pytest.mark.shared


@pytest.fixture
def load(shared):
    return lambda name: translate(parse(read_files([shared / "manifests" / name])), Defaults())


def test_each_object_is_translated_or_its_kind_is_named(shared):
    faulty = ("broken-", "two-resource-groups")
    paths = [path for path in shared.glob("manifests/*/*.yaml") if not path.name.startswith(faulty)]
    translated = 0
    for document in parse(read_files(paths)):
        kind, version = document.body["kind"], document.body["apiVersion"]
        if kind in KINDS and version in KINDS[kind].api_versions:
            bundle = translate([document], Defaults())
            assert bundle.warnings == []
            assert translate_object(bundle.entries[0].body, Defaults()) == bundle.entries[0].value
            translated += 1
        else:
            assert not version.startswith("kueue.x-k8s.io/")
            with pytest.raises(InvalidInputError, match=f"does not read {kind} of {version}"):
                translate([document], Defaults())
    assert translated > 30


def test_two_teams(load):
    queues = [each.value for each in load("guides/kueue-two-teams.yaml").entries[1:3]]
    quotas = [(each.parent, each.groups[0].flavors[0].quotas["nvidia.com/gpu"]) for each in queues]
    assert quotas == [("llm-platform", Quota(16, 8, 8)), ("llm-platform", Quota(8, 8, 4))]


def test_provisioning_set_up(load):
    *_, check, config = (
        e.value for e in load("kueue/provisioning-provisioning-setup.yaml").entries
    )
    assert check.provisions
    assert (config.managed_resources, config.retry_limit) == (("nvidia.com/gpu",), 2)


def test_jobs(load):
    (racked,) = load("kueue/tas-sample-job-required.yaml").entries[0].value.spec.pod_sets
    assert (racked.count, racked.requests) == (10, {"cpu": 1000, "memory": 200 * 2**20})
    assert racked.topology == TopologyRequest("cloud.provider.com/topology-rack", required=True)
    (partial,) = load("kueue/jobs-sample-job-partial-admission.yaml").entries[0].value.spec.pod_sets
    assert (partial.count, partial.min_count) == (20, 5)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("broken-comment-without-space", r":17: .*'50# .* is not a quantity.* space before '#'"),
        ("broken-lost-indentation", r":14: .*'capability' is empty.* lost their indentation"),
    ],
)
def test_broken_guides(load, name, message):
    with pytest.raises(InvalidInputError, match=message):
        load(f"guides/{name}.yaml")


def test_warnings_are_not_lost_beside_errors(load):
    with pytest.raises(ManifestError, match=r"borrowingLimit: .* without a cohort") as raised:
        load("guides/two-resource-groups.yaml")
    assert "admits nobody" in raised.value.warnings[0]
