"""`usage`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from gangyard.errors import InvalidInputError
from gangyard_cli import terminal
from gangyard_cli.commands.options import AllNamespaces, OnlyNamespace
from gangyard_cli.commands.target import Target, with_target


class UsageFormat(StrEnum):
    CSV = "csv"
    JSON = "json"
    YAML = "yaml"


@with_target
def usage(
    target: Target,
    by: Annotated[
        list[str] | None,
        Option(
            metavar="GROUP",
            help="queue, namespace, flavor, day, month or label:KEY. May be repeated, or a list "
            "with commas.  [default: queue]",
        ),
    ] = None,
    since: Annotated[
        str | None,
        Option(
            metavar="TIME",
            help="A date, a time, or a duration before now such as 7d.  [default: all there is]",
        ),
    ] = None,
    until: Annotated[
        str | None, Option(metavar="TIME", help="The first moment left out.  [default: now]")
    ] = None,
    month: Annotated[
        str | None, Option(metavar="YYYY-MM", help="A calendar month, or `this` or `last`.")
    ] = None,
    time_zone: Annotated[
        str, Option(metavar="NAME", help="For dates, days and months, such as Europe/Berlin.")
    ] = "UTC",
    namespace: OnlyNamespace = "",
    all_namespaces: AllNamespaces = False,
    queue: Annotated[
        str,
        Option(metavar="NAME", help="Only this ClusterQueue, or volcano/NAME for a Volcano queue."),
    ] = "",
    selector: Annotated[
        list[str] | None,
        Option("--selector", "-l", metavar="SELECTOR", help="Only jobs with these labels."),
    ] = None,
    price: Annotated[
        list[str] | None,
        Option(metavar="FLAVOR=AMOUNT", help="For an hour of one accelerator. May be repeated."),
    ] = None,
    prices: Annotated[
        Path | None, Option(metavar="FILE", help="YAML with a line `FLAVOR: AMOUNT` for each.")
    ] = None,
    output: Annotated[
        UsageFormat | None, Option("--output", "-o", help="Print data instead of a table.")
    ] = None,
) -> None:
    """Show GPU-hours, own and borrowed, and what they cost.

    \b
    Examples:
      gangyard usage --since 7d
      gangyard usage --month last --by namespace,label:project --price h100=2.50 -o csv
    """
    from datetime import datetime

    from gangyard.wire.selectors import encode_selector
    from gangyard_cli.naming import read_selector
    from gangyard_cli.usage.periods import read_period, read_zone
    from gangyard_cli.usage.prices import read_prices
    from gangyard_cli.usage.statement import doubt_about, draw_up, groups_to_ask
    from gangyard_cli.views import usage as view
    from gangyard_cli.views.data import print_data

    zone = read_zone(time_zone)
    start, end = read_period(since, until, month, datetime.now(zone))
    columns = _columns(by or ["queue"])
    rates = read_prices(price or (), prices)
    requirements = encode_selector(read_selector(",".join(selector or ())))
    with target.connect() as client:
        response = client.usage(
            start=start,
            end=end,
            namespace="" if all_namespaces else namespace,
            queue=queue,
            selector=requirements,
            group_by=groups_to_ask(columns, rates),
            time_zone=str(zone),
        )
        statement = draw_up(response.rows, columns, rates, client.objects)
        doubt = doubt_about(queue, client.objects) if queue and not response.rows else ""
    terminal.warn([*response.warnings, *statement.warnings])
    if doubt:
        terminal.note(doubt)
    if output is None:
        view.print_table(statement, response, zone)
    elif output is UsageFormat.CSV:
        view.print_csv(statement, response, zone)
    else:
        print_data(view.as_data(statement, response, zone), output)


def _columns(flags: list[str]) -> list[str]:
    """The server checks their names."""
    columns = [name.strip() for flag in flags for name in flag.split(",")]
    if len(set(columns)) < len(columns):
        raise InvalidInputError("--by names a group twice")
    return columns
