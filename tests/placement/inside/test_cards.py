import random
from collections import Counter
from functools import cache
from itertools import combinations, product

import msgspec
import pytest

from gangyard.model.devices import (
    GPU_BYTES,
    GPU_SHARE,
    HAMI_CORE,
    MIG,
    SHARE_MEMORY,
    SHARE_NUMBER,
    VGPU_CORES,
    VGPU_MEMORY,
    VGPU_NUMBER,
    VGPU_PERCENTAGE,
    CardFilter,
    Seat,
    Share,
    quota_requests,
)
from gangyard.model.placement import Placed
from gangyard.model.resources import GPU
from tests.placement.inside.machines import Hall, carded, made_of, stranger, vgpu
from tests.placement.support import ids, node


def shares(hall, name, *containers, **fields):
    placed = hall.place(name, made_of(*containers, **fields))
    if not isinstance(placed, Placed):
        return None
    return [share for seat in placed.seats["main"] for share in seat.shares]


def cards(*arguments, **fields):
    found = shares(*arguments, **fields)
    return found and [share.card for share in found]


def test_memory_is_fitted_on_one_card_and_not_on_the_nodes_total():
    hall = Hall(carded("a", 16000, 16000))
    assert cards(hall, "two", vgpu(10000), count=2) == ["GPU-a-0", "GPU-a-1"]
    refusal = hall.place("third", made_of(vgpu(10000)))
    assert (refusal.fitting, refusal.fitting_if_idle) == (0, 2)
    assert refusal.scarce_resource == "room on one GPU"


def test_the_tightest_card_is_used():
    hall = Hall(carded("a", 16000, 16000, 16000))
    cards(hall, "x", vgpu(9000))
    cards(hall, "y", vgpu(12000))
    assert cards(hall, "z", vgpu(4000)) == ["GPU-a-1"]


@pytest.mark.parametrize(
    ("requests", "fitting", "share"),
    [
        (vgpu(100), 8, (100, 0)),
        (vgpu(100, cores=40), 4, (100, 40)),
        (vgpu(100, number=2, cores=40), 2, (100, 40)),
        (vgpu(100, number=3), 0, None),
        (vgpu(), 2, (40960, 0)),
        ({VGPU_NUMBER: 1, VGPU_PERCENTAGE: 30}, 6, (12288, 0)),
        ({GPU_BYTES: 20 * 2**30}, 4, (20480, 0)),
        ({GPU_BYTES: 20 * 2**30 + 1}, 2, (20481, 0)),
    ],
)
def test_each_way_of_asking(requests, fitting, share):
    hall = Hall(carded("a", 40960, 40960, shares=4))
    assert hall.room_for(made_of(requests)) == fitting
    found = shares(hall, "job", requests)
    assert (found and (found[0].memory, found[0].cores)) == share


def test_bytes_are_converted_to_the_plugins_unit():
    hall = Hall(carded("a", 4096, unit_mib=10))
    assert shares(hall, "job", {GPU_BYTES: 20 * 2**30}) == [Share("GPU-a-0", 2048)]


def test_all_the_cores_mean_a_card_of_its_own():
    hall = Hall(carded("a", 1000, 1000))
    assert cards(hall, "modest", vgpu(1)) == ["GPU-a-0"]
    assert cards(hall, "greedy", vgpu(500, cores=100)) == ["GPU-a-1"]
    assert cards(hall, "next", vgpu(1)) == ["GPU-a-0"]


def test_mig_cuts_a_card_for_the_request_and_keeps_that_geometry_while_it_is_used():
    hall = Hall(carded("a", 81920, mode=MIG))
    assert shares(hall, "x", vgpu(15000)) == [Share("GPU-a-0", 15000, 0, 0, "mixed", 0)]
    assert shares(hall, "y", vgpu(3000)) == [Share("GPU-a-0", 3000, 0, 0, "mixed", 3)]
    assert shares(hall, "z", vgpu(30000)) is None
    hall.release("x", "y")
    assert shares(hall, "z", vgpu()) == [Share("GPU-a-0", 80896, 0, 0, "whole", 0)]


def test_filters_pick_the_mode_the_model_and_the_card():
    hall = Hall(
        carded("a", 81920, 81920, model="NVIDIA-H100"),
        carded("b", 81920, mode=MIG, model="NVIDIA-A100"),
        carded("c", 81920, healthy=False),
        node("d"),
    )
    for name, wanted, card in (
        ("mode", CardFilter(MIG), "GPU-b-0"),
        ("model", CardFilter(models=("t4", "h100")), "GPU-a-0"),
        ("other", CardFilter(not_models=("h100",)), "GPU-b-0"),
        ("id", CardFilter(ids=("GPU-a-1",)), "GPU-a-1"),
        ("rest", CardFilter(HAMI_CORE, not_ids=("GPU-a-0",)), "GPU-a-1"),
    ):
        assert cards(hall, name, vgpu(100), cards=wanted) == [card]
    assert cards(hall, "gone", vgpu(100), cards=CardFilter(ids=("GPU-z",))) is None
    refusal = hall.place("none", made_of(vgpu(100), cards=CardFilter(models=("t4",))))
    assert refusal.excluded == {"without a suitable shared GPU": 4}


def test_the_older_plugin_shares_by_memory_or_gives_idle_cards():
    hall = Hall(carded("a", 1000, 1000, 1000, mode=GPU_SHARE))
    assert cards(hall, "x", {SHARE_MEMORY: 300}, {SHARE_MEMORY: 300}) == ["0"]
    assert cards(hall, "y", {SHARE_NUMBER: 3}) is None
    assert cards(hall, "y", {SHARE_NUMBER: 2}) == ["1", "2"]
    assert cards(hall, "z", {SHARE_MEMORY: 500}) is None


def test_mig_profiles_and_time_sliced_replicas_are_plain_resources():
    profile, replica = "nvidia.com/mig-3g.40gb", "nvidia.com/gpu.shared"
    hall = Hall(node("a", 0, resources={profile: 2}), node("b", 0, resources={replica: 16}))
    assert hall.place("mig", made_of({profile: 1}, count=2)) == Placed({"main": ("a", "a")})
    assert [hall.room_for(made_of({r: 1})) for r in (profile, replica, GPU)] == [0, 16, 0]


def test_quota_is_charged_for_each_card():
    pod_set = made_of(vgpu(1000, 2, 10), vgpu(500))
    charged = quota_requests(pod_set.requests, pod_set.anatomy)
    assert charged == {VGPU_NUMBER: 3, VGPU_MEMORY: 2500, VGPU_CORES: 20}


def test_one_pod_at_a_time_is_left_to_a_nodes_device_plugin():
    hall = Hall(carded("a", 1000, 1000))
    seats = hall.place("job", made_of(vgpu(600), count=2)).seats["main"]
    hall.see(hall.pod("job", 1), hall.pod("job", 0))
    assert hall.seats() == {"job-1": seats[1]}
    hall.see(hall.pod("job", 1, node="a", seat=seats[1], admitted=True))
    assert hall.seats() == {"job-0": seats[0]}


def test_a_pod_moves_to_another_card_if_a_stranger_took_its_own():
    hall = Hall(carded("a", 1000, 1000))
    assert cards(hall, "job", vgpu(600)) == ["GPU-a-0"]
    hall.see(stranger("x", vgpu(600), "a", seat=Seat(shares=(Share("GPU-a-0", 600),))))
    assert hall.run("job").presence.seat.shares == (Share("GPU-a-1", 600),)
    assert hall.room_for(made_of(vgpu(400))) == 2


def test_a_pod_is_not_bound_to_a_card_that_has_failed():
    hall = Hall(carded("a", 1000))
    cards(hall, "job", vgpu(600))
    hall.set_nodes(carded("a", 1000, healthy=False))
    hall.see(hall.pod("job"))
    assert hall.seats() == {}
    assert "shared GPU" in hall.damage()["job"]


def test_a_pod_that_would_never_reach_the_device_plugin_is_not_bound():
    hall = Hall(carded("a", 1000))
    cards(hall, "job", {GPU_BYTES: 2**20})
    hall.see(hall.pod("job"))
    assert VGPU_NUMBER in hall.damage()["job"]


def test_victims_are_chosen_to_free_one_card_and_their_pods_are_waited_for():
    hall = Hall(carded("a", 1000, 1000))
    for name in "wxyz":
        cards(hall, name, vgpu(400))
        hall.run(name)
    big = made_of(vgpu(700))
    assert set(hall.what_if(big, candidates="wyzx").victims) == set(ids("y", "z"))
    seats = hall.place("big", big, replacing="yz").seats["main"]
    hall.release("y", "z")
    hall.see(hall.pod("big"))
    hall.lose("y-0")
    assert hall.seats() == {}
    hall.lose("z-0")
    assert hall.seats() == {"big-0": seats[0]}


def allowed(card, held):
    """Whether one card can have all these shares at once."""
    cores = [share.cores for share in held]
    if (
        len(held) > card.shares
        or sum(cores) > 100
        or 100 in (sum(cores[:i]) for i in range(len(held)))
    ):
        return False
    if 100 in cores and len(held) > 1:
        return False
    if card.mode != MIG:
        return sum(share.memory for share in held) <= card.memory
    sizes = {geometry.name: geometry.instances for geometry in card.geometries}
    return (
        len({share.geometry for share in held}) <= 1
        and len({share.instance for share in held}) == len(held)
        and all(share.memory <= sizes[share.geometry][share.instance] for share in held)
    )


def exists(machine, held, containers):
    """Tries every way to give each container its cards."""

    @cache
    def search(held, index):
        if index == len(containers):
            return True
        asked = containers[index]
        plain = Share("", asked[VGPU_MEMORY], asked.get(VGPU_CORES, 0))
        options = []
        for card, there in zip(machine.cards, held, strict=True):
            cut = {
                (each.name, size): share
                for each in card.geometries
                for at, size in enumerate(each.instances)
                for share in [msgspec.structs.replace(plain, geometry=each.name, instance=at)]
                if allowed(card, (*there, share))
            }
            whole = [plain] if card.mode != MIG and allowed(card, (*there, plain)) else []
            options.append([*cut.values(), *whole])
        for chosen in combinations(range(len(held)), asked[VGPU_NUMBER]):
            for picks in product(*(options[position] for position in chosen)):
                given = dict(zip(chosen, picks, strict=True))
                after = tuple((*s, given[p]) if p in given else s for p, s in enumerate(held))
                if search(after, index + 1):
                    return True
        return False

    return search(tuple(tuple(held[card.id]) for card in machine.cards), 0)


@pytest.mark.parametrize("mode", [HAMI_CORE, MIG])
def test_brute_force_agrees_on_what_fits(mode):
    seen = Counter()
    for seed in range(80):
        rng = random.Random(seed)
        memories = [81920 if mode == MIG else rng.choice((40960, 81920)) for _ in range(3)]
        machine = carded("a", *memories, shares=rng.choice((2, 3, 7)), mode=mode)
        hall, held = Hall(machine), {card.id: [] for card in machine.cards}
        for name in "abcde":
            count, kinds = rng.choice(((1, 1), (2, 1), (3, 1), (1, 2), (1, 3)))
            containers = [
                vgpu(
                    rng.choice((5000, 15000, 20480, 30000, 50000)),
                    rng.choice((1, 1, 2)),
                    rng.choice((0, 0, 0, 0, 30, 50, 100)),
                )
                for _ in range(kinds)
            ]
            possible = exists(machine, held, containers * count)
            placed = hall.place(name, made_of(*containers, count=count))
            assert isinstance(placed, Placed) == possible, (seed, name)
            seen[possible] += 1
            for seat in placed.seats["main"] if possible else ():
                for index, asked in enumerate(containers):
                    its = {s.card: s.memory for s in seat.shares if s.container == index}
                    assert [*its.values()] == [asked[VGPU_MEMORY]] * asked[VGPU_NUMBER]
                for share in seat.shares:
                    held[share.card].append(share)
            assert all(allowed(card, held[card.id]) for card in machine.cards), (seed, name)
    assert min(seen[True], seen[False]) > 80
