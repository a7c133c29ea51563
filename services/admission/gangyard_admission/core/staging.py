"""Puts a workload that does not exist into the core, for just as long as a question is asked."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager

from gangyard.model.reasons import Blocked
from gangyard.model.resources import Resources
from gangyard_admission.core.dialogue import Conclusion, Dialogue
from gangyard_admission.core.entry import Entry
from gangyard_admission.core.lining import line_for
from gangyard_admission.core.queues import Line, Queue
from gangyard_admission.core.registry import Registry
from gangyard_admission.core.shared_demand import full_size
from gangyard_admission.core.shared_tree import SharedLeaf


def route(registry: Registry, entry: Entry) -> Line | Blocked:
    was_known, line = entry.local_key in registry.routes, line_for(registry, entry)
    if not was_known:
        # A change of policy corrects only the routes that workloads use.
        registry.routes.pop(entry.local_key, None)
    return line


def between_calls(
    context: Callable[[], AbstractContextManager[None]], dialogue: Dialogue[Conclusion]
) -> Dialogue[Conclusion]:
    """Others read the core while placement answers, and must not see what `context` sets up."""
    answer = None
    with closing(dialogue):
        while True:
            with context():
                try:
                    call = dialogue.send(answer)
                except StopIteration as end:
                    conclusion: Conclusion = end.value
                    return conclusion
            answer = yield call


@contextmanager
def in_line(entry: Entry, line: Line) -> Iterator[None]:
    queue = line.queue
    demands, queue.demands = queue.demands, {}
    reasons = line.reasons
    queue.join(entry, line)
    if line.head is entry:
        queue.set_reasons(line, ())
    try:
        with wanting(queue, {} if line.hopeless else full_size(entry.record)):
            yield
    finally:
        queue.set_reasons(line, reasons)
        queue.leave(entry, line)
        queue.demands = demands


@contextmanager
def wanting(queue: Queue, amounts: Resources) -> Iterator[None]:
    """A SharedQueue's share follows its demand."""
    if not isinstance(queue, SharedLeaf):
        yield
        return
    tree = queue.tree
    tree.refresh()
    changed, wanted = tree.changed, dict(queue.wanted)
    tree.demand(queue, amounts, 1)
    tree.refresh()
    try:
        yield
    finally:
        tree.demand(queue, amounts, -1)
        tree.refresh()
        tree.changed, queue.wanted = changed, wanted
