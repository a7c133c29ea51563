"""A spec that was translated before gives the same answer as one that is new."""

import pytest
from msgspec.structs import replace

from gangyard.client import pod_set, submission
from gangyard.errors import InvalidInputError
from gangyard.model.workloads import Workload
from gangyard.wire import memo
from gangyard.wire.admission import decode_submission, encode_workload
from gangyard_admission.shell.requests import read_submission


def test_each_request_is_read_as_if_it_were_the_first():
    requests = [
        submission("a", pod_set(gpus=1)),
        submission("b", pod_set(gpus=1), namespace="other", labels={"team": "x"}),
        submission("a", pod_set(gpus=1), priority=0),
        submission("a", pod_set(gpus=2)),
        submission("a", pod_set(gpus=1), namespace="one", volcano_queue="namespace/own"),
        submission("a", pod_set(gpus=1), namespace="two", volcano_queue="namespace/own"),
    ]
    for request in requests * 2:
        assert read_submission(request) == decode_submission(request)
    first, second = map(read_submission, requests[:2])
    assert first.spec is second.spec


@pytest.mark.parametrize(
    ("fault", "field"),
    [
        ({"name": "Bad"}, "name"),
        ({"namespace": "Bad"}, "namespace"),
        ({"labels": {"team": "a b"}}, "labels"),
        ({"lease_seconds": 0}, "spec.lease_seconds"),
    ],
)
def test_a_fault_is_refused_every_time(fault, field):
    read_submission(submission("good", pod_set(gpus=1)))
    options = dict(fault)
    request = submission(options.pop("name", "good"), pod_set(gpus=1), **options)
    for _ in range(2):
        with pytest.raises(InvalidInputError, match=f"^{field}"):
            read_submission(request)


def test_an_answer_shows_its_own_spec_whatever_became_of_earlier_answers():
    spec = read_submission(submission("w", pod_set(gpus=1))).spec
    encode_workload(Workload("uid", "default", "w", spec)).spec.pod_sets[0].count = 9
    for priority in (0, 5, 0):
        shown = encode_workload(Workload("uid", "default", "w", replace(spec, priority=priority)))
        assert (shown.spec.priority, shown.spec.pod_sets[0].count) == (priority, 1)


def test_what_is_remembered_is_bounded():
    remembered, large = memo.Memo(), bytes(memo.MAX_KEY_BYTES + 1)
    keys = [str(number).encode() for number in range(3 * memo.MAX_ENTRIES)]
    for key in (*keys, large):
        remembered.put(key, True)
    assert 0 < sum(remembered.get(key, False) for key in keys) <= memo.MAX_ENTRIES
    assert remembered.get(large) is None
