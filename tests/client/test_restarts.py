from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from gangyard.client import Client, EventType, UnavailableError, pod_set, submission
from tests.support.processes import EXAMPLES, free_addresses, up


def job(name, pods=1):
    return submission(name, pod_set(pods, gpus=8), namespace="research", queue="gpus")


def until_synced(events):
    seen = []
    while (event := next(events)).type != EventType.EVENT_TYPE_SYNCED:
        seen.append((EventType.Name(event.type), event.workload.name))
    return seen


def test_calls_outlast_a_restart_if_they_are_safe_to_repeat(connect_both, tmp_path):
    (address,) = free_addresses(1)
    with up("-f", EXAMPLES / "cluster", "--data-dir", tmp_path, listen=address) as first:
        clients, impatient = connect_both(first.address), connect_both(address, timeout=3)
        clients[0].submit_batch([job("ending", pods=5), job("next", pods=5)])
        uid = clients[0].wait_until_admitted("ending", namespace="research").uid
        for client in clients + impatient:
            client.list()
        watches = [client.watch(name="ending") for client in clients]
        assert [len(until_synced(events)) for events in watches] == [1, 1]

    with ThreadPoolExecutor(16) as pool:
        outcomes = [
            (
                pool.submit(client.submit, job("next", pods=5)),
                pool.submit(client.finish, "ending", namespace="research", uid=uid),
                pool.submit(client.wait_until_admitted, "next", namespace="research", timeout=90),
            )
            for client in clients
        ]
        failing = [client.list for client in impatient]
        for client in clients:
            failing += [
                partial(client.finish, "next", namespace="research"),
                partial(client.delete, "Workload", "next", namespace="research"),
                partial(client.apply, []),
            ]
        for call in list(map(pool.submit, failing)):
            with pytest.raises(UnavailableError):
                call.result(timeout=30)
        resumed = [pool.submit(next, events) for events in watches]
        with up("--data-dir", tmp_path, listen=address):
            for submitted, finished, admitted in outcomes:
                assert not submitted.result().created
                assert finished.result().HasField("outcome")
                assert len(admitted.result().admission.pod_sets[0].nodes) == 5
            # Only a watch that resumed has a token at once: a fresh one lists first.
            for event in (each.result() for each in resumed):
                assert event.resume_token
                assert event.workload.HasField("outcome")


def test_watches_start_afresh_where_the_history_is_gone(connect_both, tmp_path):
    (address,) = free_addresses(1)
    flags = ("-f", EXAMPLES / "cluster", "--data-dir")
    with up(*flags, tmp_path / "old", listen=address) as first:
        clients = connect_both(first.address)
        clients[0].submit_batch([job("gone", pods=9), job("namesake", pods=9)])
        watches = [(client.watch(), client.watch_topology()) for client in clients]
        for events, updates in watches:
            assert len(until_synced(events)) == 2
            epoch = next(updates).revision.epoch

    with up(*flags, tmp_path / "new", listen=address) as second, Client(second.address) as other:
        other.submit(job("namesake", pods=9))
        for events, updates in watches:
            assert until_synced(events) == [
                ("EVENT_TYPE_DELETED", "namesake"),
                ("EVENT_TYPE_UPDATED", "namesake"),
                ("EVENT_TYPE_DELETED", "gone"),
            ]
            update = next(updates)
            assert (update.snapshot, len(update.nodes)) == (True, 8)
            assert update.revision.epoch != epoch
