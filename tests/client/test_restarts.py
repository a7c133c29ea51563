from concurrent.futures import ThreadPoolExecutor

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


def test_calls_and_watches_outlast_a_restart(connect, tmp_path):
    (address,) = free_addresses(1)
    with up("-f", EXAMPLES / "cluster", "--data-dir", tmp_path, listen=address) as first:
        client, impatient = connect(first.address), connect(address, timeout=2)
        client.submit_batch([job("gone", pods=5), job("next", pods=5)])
        client.wait_until_admitted("gone", namespace="research")
        events, updates = client.watch(), client.watch_topology()
        assert len(until_synced(events)) == 2
        epoch = next(updates).revision.epoch
        impatient.list()

    # The watches miss a deletion, which happens at another address.
    with up("--data-dir", tmp_path) as elsewhere, Client(elsewhere.address) as other:
        other.delete("Workload", "gone", namespace="research")

    with ThreadPoolExecutor() as pool:
        repeated = pool.submit(client.submit, job("next", pods=5))
        admitted = pool.submit(client.wait_until_admitted, "next", namespace="research")
        for unsafe in (
            lambda: client.finish("next", namespace="research"),
            lambda: client.delete("Workload", "next", namespace="research"),
            lambda: client.apply([]),
        ):
            with pytest.raises(UnavailableError):
                pool.submit(unsafe).result(timeout=20)
        with pytest.raises(UnavailableError):
            impatient.list()
        with up("--data-dir", tmp_path, listen=address):
            assert not repeated.result().created
            assert len(admitted.result().admission.pod_sets[0].nodes) == 5
            assert until_synced(events) == [
                ("EVENT_TYPE_UPDATED", "next"),
                ("EVENT_TYPE_DELETED", "gone"),
            ]
            update = next(updates)
            assert update.snapshot
            assert update.revision.epoch != epoch
