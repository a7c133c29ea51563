"""One run of `gangyard lint`, from its flags to its report."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from gangyard.errors import InvalidInputError
from gangyard.manifests.findings import sentence
from gangyard.manifests.settings import examine_settings
from gangyard.model.settings import Settings
from gangyard.model.wording import counted
from gangyard_cli import terminal
from gangyard_cli.inputs import load_manifests, load_settings
from gangyard_cli.lint.linter import Verdicts, lint
from gangyard_cli.lint.live import Cluster
from gangyard_cli.lint.problems import Problem
from gangyard_cli.lint.reading import own_problems, parse_leniently
from gangyard_cli.namespacing import fill_namespace
from gangyard_cli.views.data import print_data

_MOST_ALIKE = 5


def run(
    paths: Sequence[Path],
    read_cluster: Callable[[], Cluster] | None,
    config: Path | None,
    fair_sharing: bool,
    output: str | None,
    namespace: str | None,
    usual_namespace: Callable[[], str],
) -> bool:
    """Prints the report, and returns whether it is free of errors."""
    files = load_manifests(paths)
    parsed = parse_leniently(files)
    if files and not (parsed.documents or parsed.problems):
        raise InvalidInputError("the files hold no object to lint")
    if files:
        fill_namespace(parsed.documents, namespace or usual_namespace(), bool(namespace))
    cluster = read_cluster() if read_cluster else None
    settings = cluster.state.settings if cluster and cluster.state else None
    of_config: list[Problem] = []
    if config:
        configured, readings = examine_settings(config)
        of_config += (p for each, findings in readings for p in own_problems(each, None, findings))
        settings = None if any(each.is_error for each in of_config) else configured
    if fair_sharing:
        settings = load_settings(None, fair_sharing, fallback=settings or Settings())
    verdicts = lint(parsed, cluster, settings)
    order = {file.name: index for index, file in enumerate(files)}
    verdicts.problems.sort(key=lambda p: (order.get(p.document.file, len(order)), p.line))
    verdicts.problems[:0] = of_config
    errors = sum(each.is_error for each in verdicts.problems)
    warnings = len(verdicts.problems) - errors
    if output:
        data = {
            "findings": [each.as_data() for each in verdicts.problems],
            "notChecked": verdicts.not_checked,
            "errors": errors,
            "warnings": warnings,
        }
        print_data(data, output)
    else:
        terminal.say_all(_lines(verdicts))
        objects = counted(verdicts.objects, "object")
        terminal.say(f"{counted(errors, 'error')}, {counted(warnings, 'warning')} in {objects}")
    return not errors


def _lines(verdicts: Verdicts) -> Iterator[str]:
    seen: Counter[tuple[str, str, str]] = Counter()
    for each in verdicts.problems:
        alike = each.severity, each.rule, each.cause
        seen[alike] += 1
        if seen[alike] <= _MOST_ALIKE:
            place, subject = each.document.locate(each.field), str(each.ref or "")
            yield f"{sentence(place, each.severity, subject, each.field, each.cause)} [{each.rule}]"
            yield f"    fix: {each.fix}"
    for (severity, rule, cause), count in seen.items():
        if count > _MOST_ALIKE:
            yield f"{severity}: {count - _MOST_ALIKE:,} more, listed by -o json: {cause} [{rule}]"
    yield from (f"not checked: {what}" for what in verdicts.not_checked)
