import re
from pathlib import Path

import pytest

from gangyard.errors import InvalidInputError
from gangyard.manifests import Defaults, job_workload_body, translate_object, validate_object
from gangyard.manifests.annotations import _KNOWN
from gangyard.model.settings import Settings
from tests.manifests.samples import errors_of, job, manifest, template, workload

ROOT = Path(__file__).parents[2]


def on_itself(name):
    return {"annotations": {f"gangyard.dev/{name}": "1"}}


def on_template(name):
    return template({f"gangyard.dev/{name}": "1"})


@pytest.mark.parametrize(
    ("body", "hint"),
    [
        (job(metadata=on_itself("required-tier")), "did you mean to put it on the pod template?"),
        (job(metadata=on_itself("required-teir")), "required-tier, on the pod template?"),
        (job(metadata=on_itself("lease-seconds")), "put it on a Workload itself?"),
        (job(on_template("required-teir")), "did you mean gangyard.dev/required-tier?"),
        (job(on_template("affinity")), "put it on a Job itself or a Workload itself?"),
        (job(on_template("zzz")), "unknown annotation"),
        (workload({}, metadata=on_itself("min-parallelism")), "put it on a Job itself?"),
        (workload({"template": on_template("elastic")}), "put it on a Workload itself?"),
    ],
)
def test_a_stray_annotation_is_refused_or_else_named_as_unsupported(body, hint):
    (line,) = errors_of(body)
    assert hint in line
    with pytest.raises(InvalidInputError, match=re.escape(hint)):
        validate_object(body)
    stored = job_workload_body(body, Defaults(), Settings()) if body["kind"] == "Job" else body
    (reason,) = translate_object(stored, Defaults()).spec.unsupported
    assert hint in reason


def test_a_stray_annotation_on_another_kind_is_refused_unless_it_is_stored():
    body = manifest("ResourceFlavor", metadata=on_itself("placment"))
    (line,) = errors_of(body)
    assert "did you mean gangyard.dev/placement?" in line
    assert translate_object(body, Defaults())


def test_every_annotation_in_the_source_is_known():
    files = (file for part in ("libs", "services", "cli") for file in (ROOT / part).rglob("*.py"))
    pattern = re.compile(r'_ANNOTATION = "gangyard\.dev/(.+)"')
    names = {name for file in files for name in pattern.findall(file.read_text())}
    assert names - set(_KNOWN) == {"saved-conversion"}  # It is on CRDs, which are not read.
