"""300 seeds, and bugs that they must catch. docs/faults.md has the long form."""

import os
import subprocess
import sys
from collections import Counter

import pytest
from msgspec.structs import replace

from gangyard_admission.core import books
from gangyard_admission.core.entry import Entry
from gangyard_admission.core.lifecycle import Lifecycle
from gangyard_admission.core.link import Link
from gangyard_admission.core.parking import Parking
from gangyard_admission.core.registry import Registry
from gangyard_admission.core.vacancies import Vacancies
from gangyard_placement.core.fence import FenceKeeper
from gangyard_placement.core.holds import Hold
from gangyard_placement.core.placement import PlacementCore
from gangyard_placement.shell.offers import Offers
from tests.faults.simulation import coverage
from tests.faults.simulation.checker import BrokenPromiseError
from tests.faults.simulation.world import World

SEEDS = range(300)


@pytest.mark.timeout(600)
def test_promises_hold_through_every_kind_of_fault():
    seen = Counter()
    for seed in SEEDS:
        world = World(seed)
        try:
            world.run()
        except Exception as error:
            error.add_note(f"python -m tests.faults.simulation --replay {seed}")
            raise
        seen += world.clock.seen
    assert not coverage.missing(seen)


def test_a_seed_replays_the_same_in_any_process():
    command = [sys.executable, "-m", "tests.faults.simulation", "--replay", "1"]
    first, second = (
        subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": salt}) for salt in "12"
    )
    assert first == second
    assert b"pod bound" in first


def wrap(patch, owner, name, wrapper):
    sound = getattr(owner, name)
    patch.setattr(owner, name, lambda *arguments: wrapper(sound, *arguments))


def commit_before_the_write(patch):
    def reserve(sound, life, entry, *arguments):
        sound(life, entry, *arguments)
        life._registry.outbox.commits.append(entry.reservation)

    wrap(patch, Lifecycle, "reserve", reserve)


def evict_before_the_plan_is_durable(patch):
    patch.setattr(Entry, "state_is_durable", True)


def bind_to_a_repair_before_it_is_durable(patch):
    patch.setattr(Hold, "is_open", lambda hold, slot: slot not in hold.shedding)


def check_no_fence(patch):
    patch.setattr(FenceKeeper, "admit", lambda *_: None)


def let_a_deposed_leader_sync(patch):
    def sync(sound, fences, *arguments):
        fences._admission_epoch = None
        return sound(fences, *arguments)

    wrap(patch, FenceKeeper, "sync", sync)


def free_a_victims_quota_early(patch):
    patch.setattr(books, "fits_now", books.fits_as_charged)


def skip_the_sync_after_the_first(patch):
    wrap(patch, Link, "_sync", lambda sound, link: iter(()) if link._syncs else sound(link))
    wrap(patch, Link, "catch_up", _as_if_synced)


def _as_if_synced(sound, link):
    yield from sound(link)
    link.synced = True


def forget_commits_in_a_sync(patch):
    wrap(patch, Link, "_reservation", lambda sound, *args: replace(sound(*args), committed=False))


def keep_the_room_of_a_deleted_workload(patch):
    def remove(sound, registry, entry):
        releases = list(registry.outbox.releases)
        sound(registry, entry)
        registry.outbox.releases = releases

    wrap(patch, Registry, "remove", remove)


def leave_clients_gangs_out_of_a_sync(patch):
    def sync(sound, placement, call):
        kept = tuple(each for each in call.reservations if not each.gang.by_client)
        return sound(placement, replace(call, reservations=kept))

    wrap(patch, PlacementCore, "sync", sync)


def wake_nobody_when_room_is_freed(patch):
    patch.setattr(Parking, "room_changed", lambda *_: None)


def trust_a_count_of_vacancies_after_room_has_come(patch):
    patch.setattr(Vacancies, "may_have_grown", lambda _: None)


def go_on_binding_a_pod_whose_offer_has_lapsed(patch):
    wrap(patch, Offers, "end", lambda sound, offers, uid, _: sound(offers, uid, False))


# The promise that each breaks, and a seed that shows it. That is tried first, only to save time.
PLANTED = {
    commit_before_the_write: ("commit before the write", 0),
    evict_before_the_plan_is_durable: ("an eviction comes before its plan", 7),
    bind_to_a_repair_before_it_is_durable: ("a pod is bound where no record put it", 37),
    check_no_fence: ("room is reserved for nobody", 74),
    let_a_deposed_leader_sync: ("room is reserved for nobody", 74),
    free_a_victims_quota_early: ("a queue is over its quota", 6),
    skip_the_sync_after_the_first: ("a workload that fits keeps waiting", 3),
    forget_commits_in_a_sync: ("pods and records differ", 7),
    keep_the_room_of_a_deleted_workload: ("room is reserved for nobody", 204),
    leave_clients_gangs_out_of_a_sync: ("a node is over its capacity", 0),
    wake_nobody_when_room_is_freed: ("only the watchdog started a workload", 8),
    trust_a_count_of_vacancies_after_room_has_come: ("only the watchdog started a workload", 40),
    go_on_binding_a_pod_whose_offer_has_lapsed: ("pods and records differ", 69),
}


def broken_promises(first):
    for seed in sorted(SEEDS, key=lambda seed: seed != first):
        try:
            World(seed).run()
        except BrokenPromiseError as error:
            print(f"seed {seed}: {error!s:.80}")
            yield str(error)


@pytest.mark.parametrize("plant", PLANTED, ids=lambda plant: plant.__name__)
def test_a_planted_bug_is_caught(plant, monkeypatch):
    plant(monkeypatch)
    promise, seed = PLANTED[plant]
    assert any(broken.startswith(promise) for broken in broken_promises(seed))
