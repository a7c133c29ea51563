"""One object that can't be read troubles no other."""

from types import SimpleNamespace

import msgspec

from gangyard.kube.events import Subject
from gangyard.manifests import KINDS
from gangyard_admission.shell.kubernetes.collection import JsonCollection
from gangyard_admission.shell.kubernetes.workloads.owners import Owners

KIND = KINDS["RayCluster"]


def test_a_callback_that_fails_leaves_the_collection_working():
    phases, kube = [], SimpleNamespace(is_read_only=False)
    jobs = JsonCollection(kube, KIND, lambda _, new: phases.append(new["status"]["phase"]))
    for name, status in (("bad", "x"), ("good", {"phase": "Running"})):
        metadata = {"namespace": "n", "name": name, "uid": name, "resourceVersion": "1"}
        jobs.observe(msgspec.json.encode({"metadata": metadata, "status": status}))
    assert (phases, len(list(jobs))) == (["Running"], 2)


def test_a_job_that_cannot_be_asked_has_no_news():
    owners = Owners()
    owners.register(KIND, lambda _, stored: stored.status["state"])
    job = Subject(KIND.api_version, KIND.kind, "n", "bad", "u")
    assert owners.news(job, SimpleNamespace(status="x")) == (None, False)
