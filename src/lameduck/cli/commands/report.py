import click

from lameduck.cli.common import json_option, now, print_json, print_table, say, store_option
from lameduck.cli.contracts import print_reviews
from lameduck.cli.stores import not_made_yet, open_operator
from lameduck.cli.tables import heading
from lameduck.core.times import SECOND, moment, show_time, span
from lameduck.operator.reporting import ServerReport, UsageReport, start_of

_MOST_SHOWN = 10


@click.command()
@click.option("--since", default="7d", show_default=True, metavar="AGE", help="Such as 12h or 30d.")
@store_option
@json_option
def command(since: str, store: str | None, as_json: bool) -> None:
    """Show what the proxy has done for each server.

    \b
    lameduck report
    lameduck report --since 30d --json
    """
    age = span(since, "--since")
    if missing := not_made_yet(store):
        report = UsageReport(store=missing, since=moment(start_of(now() - age)))
    else:
        report = open_operator(store).report(since=age / SECOND)
    if as_json:
        print_json(report)
    elif not report.servers:
        say(f"No call has gone through a proxy since {show_time(report.since)}.")
    else:
        say(f"Since {show_time(report.since)}:")
        counts = ServerReport.__struct_fields__[1:]
        print_table(
            ["server", *(name.replace("_", " ") for name in counts)],
            ([it.server, *(f"{getattr(it, name):,}" for name in counts)] for it in report.servers),
        )
        if any(it.unacknowledged for it in report.servers):
            heading("Tools that have changed")
            print_reviews(open_operator(store).unacknowledged(limit=_MOST_SHOWN + 1), _MOST_SHOWN)
