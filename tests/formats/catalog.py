"""Every stored format: today's version, as the code has it, and how a stored text is opened.

`NAME-VERSION.jsonl` has a text of that version on each line. Add lines for new fields, and never
edit or remove one: somebody has stored it.
"""

import base64
import json
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, get_args, get_type_hints

import msgspec

from gangyard.kube.conditions import Conditions
from gangyard.kube.labels import STARTED_ANNOTATION
from gangyard.model.fabric import Fabric, SwitchTree
from gangyard.model.reports import UsageHistory
from gangyard.model.topology_settings import Discovery
from gangyard.model.workloads import Workload
from gangyard.wire import state as export
from gangyard_admission.core.ledger import Posting
from gangyard_admission.shell.embedded import store as admission_store
from gangyard_admission.shell.kubernetes.jobs.mark import Mark, read_mark
from gangyard_admission.shell.kubernetes.queues import namespace_history
from gangyard_admission.shell.kubernetes.volcano_jobs import state as volcano_job
from gangyard_admission.shell.kubernetes.workloads import record
from gangyard_admission.shell.usage import pages
from gangyard_cli.certificates.rotation import Authority
from gangyard_cli.migration import saved as takeover
from gangyard_cli.migration.uninstall import copies
from gangyard_topology.shell import closure_format
from gangyard_topology.shell import store as topology_store
from gangyard_topology.shell.sources import last_answers

HERE = Path(__file__).parent
TESTS = HERE.parent


class Format(NamedTuple):
    """Without `opener`, the product decodes it as `type`, and so do we."""

    type: object
    version: int
    opener: Callable[[str], object] | None = None
    first_version: int = 1

    def open(self, text):
        return self.opener(text) if self.opener else msgspec.json.decode(text, type=self.type)


def _record(text):
    """As one condition, and as a long one is stored: packed, and in parts."""

    def read(*messages):
        names = (record.RECORD, f"{record.RECORD}-2")
        parts = zip(names, messages, strict=False)
        return record.read_record(
            Conditions({"type": name, "reason": "V1", "message": part} for name, part in parts)
        )

    packed = base64.b64encode(zlib.compress(text.encode())).decode()
    assert read(packed[:20], packed[20:]) == read(text)
    return read(text)


def _page(kind):
    return lambda text: pages.decode("fixture", zlib.compress(text.encode()), kind)


def _mark(text):
    return read_mark({"metadata": {"annotations": {STARTED_ANNOTATION: text}}})


def _closures(text):
    written = closure_format.write_closures(closure_format.read_closures(text, "a fixture"))
    return msgspec.json.decode(written, type=closure_format._List)


def _saved_pod(text):
    return copies.SavedPod(**copies.pod_in({"data": {"pod": base64.b64encode(text.encode())}}))


def _export_line(text):
    header = json.dumps({"format": "gangyard.dev/state", "version": 1})
    state = export.read_state("a fixture", [header, f"{text}\n", '{"end":2}\n'])
    (value,) = state.pods or state.histories
    return value


_STORE = len(admission_store.MIGRATIONS)
_HISTORY = int(namespace_history.KEY.removeprefix("usage-v").removesuffix(".json"))
_SAVED_POD = int(copies.SECRET_TYPE.removeprefix("gangyard.dev/pod-v"))

FORMATS = {
    # Those of earlier versions are in the SQL scripts.
    "workload": Format(Workload, _STORE, first_version=3),
    "queue-history": Format(UsageHistory, _STORE, first_version=3),
    "ledger-postings": Format(list[Posting], _STORE, first_version=3),
    "ledger-page": Format(pages.Page, pages.FORMAT, _page(pages.Page)),
    "ledger-head": Format(pages.Head, pages.FORMAT, _page(pages.Head)),
    "record": Format(record.Record, int(record._VERSION.removeprefix("V")), _record),
    "job-mark": Format(Mark, 1, _mark),
    "volcano-job": Format(volcano_job._Record, volcano_job._FORMAT),
    "namespace-history": Format(list[namespace_history._Row], _HISTORY),
    "closures": Format(closure_format._List, closure_format._VERSION, _closures),
    "source-switches": Format(SwitchTree, len(last_answers.MIGRATIONS)),
    "source-fabric": Format(Fabric, len(last_answers.MIGRATIONS)),
    "source-discovery": Format(Discovery, len(last_answers.MIGRATIONS)),
    "authority": Format(Authority, max(get_args(get_type_hints(Authority)["version"]))),
    "takeover": Format(takeover.Saved, takeover.FORMAT, takeover.decode),
    "uninstall-pod": Format(copies.SavedPod, _SAVED_POD, _saved_pod),
    "export-pod": Format(
        export.UnreservedPod, export.VERSION, lambda text: _export_line(f'{{"pod":{text}}}')
    ),
    "export-history": Format(
        export.History, export.VERSION, lambda text: _export_line(f'{{"history":{text}}}')
    ),
}

# The migrations of each SQLite file, and the folder whose format-N.sql make one of version N.
STORES = {
    "admission": (admission_store.MIGRATIONS, TESTS / "admission/embedded"),
    "topology": (topology_store.MIGRATIONS, TESTS / "topology"),
    "topology-sources": (last_answers.MIGRATIONS, TESTS / "topology/sources"),
}


def texts(name, version):
    return (HERE / f"{name}-{version}.jsonl").read_text().splitlines()
