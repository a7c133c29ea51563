"""`gangyard`, with shorter pauses between the writes that spare a large cluster's API server."""

# ruff: noqa: E402
import gc

gc.set_threshold(100_000)  # As the command does before it imports these.

from gangyard.kube import events
from gangyard_admission.shell import foresight
from gangyard_admission.shell.kubernetes import counters, notices
from gangyard_admission.shell.kubernetes.jobs import controller
from gangyard_admission.shell.kubernetes.queues import status
from gangyard_admission.shell.kubernetes.workloads import revisions, waiting
from gangyard_cli.main import main

for module, name, value in (
    (status, "_SHORTEST_REST_SECONDS", 0.2),
    (status, "_WRITES_PER_SECOND", 500),
    (waiting, "_DELAY_SECONDS", 0.05),
    (revisions, "_ROUND_SECONDS", 1.0),
    (revisions, "_WRITES_PER_ROUND", 2),
    (controller, "_POD_POLL_SECONDS", 0.1),
    (controller, "_OVERDUE_POLL_SECONDS", 0.2),
    (counters, "_REST_SECONDS", 0.1),
    (events, "_PER_SECOND", 100),
    (waiting, "_SETTLED_SECONDS", 1.0),
    (notices, "_DELAY_SECONDS", 0.3),
    (notices, "_PER_SECOND", 100),
    # On a busy machine, a warning must not be lost to the time limits.
    (foresight, "_PATIENCE_SECONDS", 5.0),
    (foresight, "_BURST_SECONDS", 60.0),
):
    assert hasattr(module, name)
    setattr(module, name, value)

main()
