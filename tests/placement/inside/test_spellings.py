"""Pod templates in, annotations out, and the wire."""

import msgspec
import pytest

from gangyard.errors import InvalidInputError
from gangyard.manifests import PodSpec
from gangyard.manifests.devices import bind_annotations, check_anatomy, read_presence
from gangyard.manifests.findings import Findings, Rigour
from gangyard.model.devices import (
    GPU_BYTES,
    MIG,
    RESTRICTED,
    SHARE_MEMORY,
    SHARE_NUMBER,
    VGPU_CORES,
    VGPU_MEMORY,
    VGPU_NUMBER,
    Anatomy,
    CardFilter,
    Container,
    Seat,
    Share,
)
from gangyard.model.resources import GPU
from gangyard.model.workloads import PodSet
from gangyard.wire import devices as wire
from tests.manifests.samples import container, job, template, value_of
from tests.placement.inside.machines import carded, init, made_of, vgpu, zoned

POLICY = "volcano.sh/numa-topology-policy"
WHOLE = {"cpu": 2, "memory": 64}
SHARED = Seat(
    ("node-1",),
    shares=(
        Share("GPU-a", 3000, 50),
        Share("GPU-b", 3000, 50),
        Share("GPU-c", 100, 0, 1, "group2", 3),
    ),
)


def limited(limits, name="c", **fields):
    return container(name, limits=limits, **fields)


def spec_of(*containers, annotations=None, **spec):
    return value_of(job(template(annotations, containers=list(containers), **spec))).spec


def anatomy_of(*containers, **fields):
    return spec_of(*containers, **fields).pod_sets[0].anatomy


def test_an_ordinary_pod_has_no_anatomy():
    helper = container("helper", {"cpu": 1})
    assert anatomy_of(limited(WHOLE | {GPU: 8}), helper, annotations={POLICY: "none"}) is None


def test_a_pod_is_guaranteed_if_every_container_is_and_the_pod_has_no_resources_of_its_own():
    assert anatomy_of(limited(WHOLE)) == Anatomy(guaranteed=True)
    assert anatomy_of(container("c", {"cpu": 1}, WHOLE)) is None
    assert anatomy_of(limited(WHOLE), initContainers=[container("i")]) is None
    assert anatomy_of(limited(WHOLE), resources={"limits": WHOLE}) is None


def test_overhead_is_not_aligned():
    anatomy = anatomy_of(limited(WHOLE), overhead={"cpu": "250m"})
    assert anatomy.containers == (Container({"cpu": 2000, "memory": 64}),)


def test_containers_keep_their_order_and_their_devices():
    inits = [limited({GPU: 1}, "s", restartPolicy="Always"), limited({GPU: 2, "cpu": 1}, "i")]
    anatomy = anatomy_of(limited({GPU: 3}), initContainers=inits, annotations={POLICY: RESTRICTED})
    expected = Container({GPU: 1}), init({GPU: 2}), Container({GPU: 3})
    assert anatomy == Anatomy(expected, numa_policy=RESTRICTED)


def test_card_filters_are_read():
    annotations = {"volcano.sh/vgpu-mode": MIG, "nvidia.com/use-gputype": "A100, H100"}
    anatomy = anatomy_of(limited(vgpu(100)), annotations=annotations)
    assert anatomy.cards == CardFilter(MIG, ("A100", "H100"))


@pytest.mark.parametrize(
    ("limits", "annotations", "message"),
    [
        ({}, {POLICY: "single"}, "not one of best-effort"),
        (vgpu(1), {"volcano.sh/vgpu-mode": "mps"}, "neither hami-core nor mig"),
        ({VGPU_CORES: 101}, {}, "at most 100"),
        ({GPU_BYTES: 20480}, {}, "as in 20Gi"),
        ({VGPU_MEMORY: "20Gi"}, {}, "as in 20480"),
        ({VGPU_MEMORY: 1, GPU_BYTES: "1Gi"}, {}, "can't be combined"),
    ],
)
def test_mistakes_are_named(limits, annotations, message):
    with pytest.raises(InvalidInputError, match=message):
        spec_of(limited(limits), annotations=annotations)


@pytest.mark.parametrize(
    ("limits", "fields", "phrase"),
    [
        ({}, {"initContainers": [limited(vgpu(1), "i")]}, "in an init container"),
        (vgpu(1), {"annotations": {"volcano.sh/vgpu-podgroup-policy": "spread"}}, "spreading"),
        ({SHARE_MEMORY: 1, SHARE_NUMBER: 1}, {}, "more than one way"),
        ({GPU: 1, GPU_BYTES: "1Gi"}, {}, "more than one way"),
    ],
)
def test_what_cannot_be_honoured_is_named(limits, fields, phrase):
    (gap,) = spec_of(limited(limits), **fields).unsupported
    assert phrase in gap


def test_an_anatomy_given_directly_must_add_up_to_the_requests():
    def faults(pod_set):
        findings = Findings(Rigour.FILE)
        check_anatomy(pod_set, "set", findings)
        return [error.field for error in findings.errors]

    honest = made_of(init({GPU: 3}), {GPU: 1}, {GPU: 1})
    assert faults(honest) == []
    for requests in ({GPU: 2}, {GPU: 5}):
        assert faults(PodSet("main", 1, requests, anatomy=honest.anatomy)) == [
            f"set.requests[{GPU}]"
        ]
    assert faults(made_of({GPU: 1}, guaranteed=True)) == ["set.anatomy.guaranteed"]


def presence_of(limits, annotations):
    spec = msgspec.convert({"containers": [limited(limits)]}, PodSpec)
    return read_presence(spec, annotations, False)


def test_the_vgpu_plugins_annotations_are_written_and_read_back():
    devices = "GPU-a,NVIDIA,3000,50:GPU-b,NVIDIA,3000,50:;GPU-c[group2-3],NVIDIA,100,0:"
    annotations = bind_annotations(SHARED, "a", 1700000000.5)
    assert annotations == {
        "gangyard.dev/numa-zones": "node-1",
        "volcano.sh/vgpu-ids-new": devices,
        "volcano.sh/devices-to-allocate": devices,
        "volcano.sh/vgpu-node": "a",
        "volcano.sh/vgpu-time": "1700000000",
        "volcano.sh/bind-time": "1700000000",
        "volcano.sh/bind-phase": "allocating",
    }
    presence = presence_of(vgpu(1), annotations)
    assert (presence.seat, presence.admitted) == (SHARED, False)
    assert presence_of(vgpu(1), annotations | {"volcano.sh/bind-phase": "success"}).admitted


def test_the_older_plugins_annotations_are_written_and_read_back():
    seat = Seat(shares=(Share("2", 500),))
    annotations = bind_annotations(seat, "a", 2.5)
    assert annotations == {"volcano.sh/gpu-index": "2", "volcano.sh/predicate-time": "2500000000"}
    assert presence_of({SHARE_MEMORY: 500}, annotations).seat == seat


def test_annotations_that_are_garbled_or_back_no_request_take_nothing():
    key = "volcano.sh/vgpu-ids-new"
    garbled = {key: "GPU-a,NVIDIA,-1,0:x:GPU-b,NVIDIA,7,0:"}
    assert presence_of({VGPU_NUMBER: 1}, garbled).seat.shares == (Share("GPU-b", 7),)
    assert presence_of({}, {key: "GPU-a,NVIDIA,7,0:"}).seat == Seat()


def test_everything_survives_the_wire():
    cards = CardFilter(MIG, ("a",), ("b",), ("c",), ("d",))
    anatomy = Anatomy((init({"cpu": 1500}), Container({GPU: 1})), True, RESTRICTED, cards)
    assert wire.decode_anatomy(wire.encode_anatomy(anatomy)) == anatomy
    seat = Seat(("x", "y"), ({GPU: 1, "memory": 0}, {GPU: 2}), SHARED.shares)
    assert wire.decode_seat(wire.encode_seat(seat)) == seat
    numa = zoned("a", free=[1, 2], pod_scope=True, fingerprint="f").numa
    assert wire.decode_numa(wire.encode_numa(numa)) == numa
    (card,) = carded("a", 100, mode=MIG, model="m", healthy=False, unit_mib=2).cards
    assert wire.decode_card(wire.encode_card(card)) == card
