import json

import pytest

from tests.cli.conftest import cli  # noqa: F401
from tests.shadow.support import AUDIT_LOG, add_reader
from tests.support.cluster import Cluster

_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["ResponseStarted", "ResponseComplete"],
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Its API server logs each request of a service account, even one that it refuses."""
    folder = tmp_path_factory.mktemp("cluster")
    (policy := folder / "audit-policy.json").write_text(json.dumps(_POLICY))
    with Cluster(folder, audit_policy_file=policy, audit_log_path=folder / AUDIT_LOG) as running:
        yield running


@pytest.fixture(scope="module")
def reader(cluster):
    """A service account that may get, list and watch everything. It must never try more."""
    account = add_reader(cluster, "reader")
    yield account
    assert account.writes() == []
