"""Shadow mode's report as tables."""

from collections.abc import Callable, Sequence

from google.protobuf.timestamp_pb2 import Timestamp

from gangyard.admission.v1 import differences_pb2 as pb
from gangyard.model.queues import shared_key
from gangyard_cli import terminal

_SHOWN = 20
_KINDS = {
    pb.DIFFERENCE_KIND_UNPLACEABLE: ("Unplaceable", "quota held by jobs whose pods don't all fit"),
    pb.DIFFERENCE_KIND_NEEDLESS_EVICTION: ("NeedlessEviction", "work since the victims' starts"),
    pb.DIFFERENCE_KIND_COULD_RUN: ("CouldRun", "work that Gangyard would have started"),
}
_NEWER_KIND = ("Other", "a kind that a newer release knows")


def print_report(report: pb.GetDifferencesResponse, namespace: str) -> None:
    where = f" in namespace {namespace}" if namespace else ""
    start = f"{report.start_time.ToDatetime():%Y-%m-%d %H:%M:%S} UTC"
    terminal.say(
        f"Shadow mode beside {report.peer or 'no other scheduler'} for "
        f"{_between(report.start_time, report.view_time)}, since {start}. Nothing is changed."
    )
    if report.stale_reason:
        seen = f"{report.view_time.ToDatetime():%Y-%m-%d %H:%M:%S} UTC"
        terminal.warn([f"this is as of {seen}, and no time counts since: {report.stale_reason}"])
    if report.incomplete:
        terminal.warn(["the last look reached its limit, so there may be more than this"])
    if not any(total.findings for total in report.totals):
        terminal.say(f"No differences so far{where}.")
        return
    terminal.say()
    terminal.say(f"Totals{where}. They overlap, so don't add them up.")
    terminal.table(("KIND", "FINDINGS", "GPU-HOURS", "OF"), map(_total, report.totals))
    now = report.view_time
    _section("Now", report.current, "FOR", lambda each: _between(each.start_time, now))
    _section("Earlier", report.past, "AGO", lambda each: _between(each.end_time, now))


def _total(total: pb.DifferenceTotal) -> tuple[object, ...]:
    name, meaning = _KINDS.get(total.kind, _NEWER_KIND)
    if total.bound_gpu_hours:
        meaning += f"; {_hours(total.bound_gpu_hours)} of them by pods that have a node"
    return name, total.findings, _hours(total.gpu_hours), meaning


def _section(
    title: str, findings: Sequence[pb.Difference], column: str, time: Callable[[pb.Difference], str]
) -> None:
    if not findings:
        return
    terminal.say()
    terminal.say(f"{title}:")
    terminal.table(
        ("KIND", "WORKLOAD", "QUEUE", "GPUS", column, "GPU-HOURS", "WHY"),
        (
            (
                _KINDS.get(each.kind, _NEWER_KIND)[0],
                f"{each.namespace}/{each.name}",
                f"volcano:{key}" if (key := shared_key(each.cluster_queue)) else each.cluster_queue,
                each.gpus,
                time(each),
                _hours(each.gpu_hours),
                each.message,
            )
            for each in findings[:_SHOWN]
        ),
    )
    if len(findings) > _SHOWN:
        terminal.say(f"... and {len(findings) - _SHOWN} more, which -o json lists.")


def _hours(hours: float) -> str:
    return f"{hours:,.2f}"


def _between(start: Timestamp, end: Timestamp) -> str:
    return terminal.duration((end.ToMilliseconds() - start.ToMilliseconds()) / 1000)
