from typing import Any, get_args

import click

from lameduck.cli.common import Time, json_option, now, print_json, say, store_option
from lameduck.cli.contracts import print_leased, print_window
from lameduck.cli.lifting import print_lifted
from lameduck.cli.stores import new_option, open_operator, open_to_change
from lameduck.cli.tables import dated, print_affected, print_standings
from lameduck.core.drafts.brownouts import Brownouts
from lameduck.core.drafts.terms import Remedy
from lameduck.core.times import micros, parse_time, show_span


class _TimeText(Time):
    """Checked now, and read once the store's clock is known."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        super().convert(value, param, ctx)
        return value


@click.command()
@click.argument("name", required=False)
@click.option("--deadline", type=_TimeText(), help="When old work stops being served.")
@click.option(
    "--cutoff",
    type=_TimeText(),
    help="When new work is refused. Default: as it was, else the deadline, or now for a contract.",
)
@click.option("--successor", metavar="NAME", help="What to use instead.")
@click.option(
    "--brownout",
    "brownouts",
    metavar="[START/LENGTH]",
    multiple=True,
    is_flag=False,
    flag_value="auto",
    help="An outage before the deadline, such as +7d/15m. Alone: three short ones. Or: none.",
)
@click.option("--cancel", is_flag=True, help="Call its retirement off. A revocation stays.")
@click.option("--dry-run", is_flag=True, help="Show who is affected, and change nothing.")
@click.option(
    "--remedy",
    type=click.Choice(get_args(Remedy)),
    help="What owners get if a contract's deadline breaks a promised lifetime.",
)
@click.option("--reopen", is_flag=True, help="Put off a contract's cutoff or deadline that passed.")
@click.option(
    "--from",
    "place",
    metavar="FILE|URL|anthropic",
    help="Learn when models end, from a list in LiteLLM's format or from the Anthropic SDK.",
)
@click.option("--provider", help="With --from: whose dates count, such as azure or bedrock.")
@new_option
@store_option
@json_option
def command(
    name: str | None,
    deadline: str | None,
    cutoff: str | None,
    successor: str | None,
    brownouts: tuple[str, ...],
    cancel: bool,
    dry_run: bool,
    remedy: Remedy | None,
    reopen: bool,
    place: str | None,
    provider: str | None,
    new: bool,
    store: str | None,
    as_json: bool,
) -> None:
    """Set when a capability or a contract ends.

    Runs that cannot finish by the deadline park with a handoff. After the cutoff, only runs that
    already depend on NAME may use it. TIME is now, +2h, or an ISO time with its zone.
    For a contract, --dry-run with no deadline proposes one from its open drafts.

    \b
    lameduck retire crm.write --deadline 2030-06-30T12:00Z
    lameduck retire 'git/*' --cutoff now --deadline +2h --dry-run
    lameduck retire search.v1 --deadline +30d --successor search.v2
    lameduck retire 'GET /v1/items/{id}' --deadline +30d --brownout +20d/15m
    lameduck retire search.v1 --cancel
    lameduck retire enquiry@1 --dry-run
    lameduck retire --from model_prices_and_context_window.json
    """
    has_terms = deadline or cutoff or successor or brownouts or dry_run or remedy or reopen
    if place is not None:
        if name or cancel or has_terms:
            raise click.UsageError("--from takes no NAME, and no option but --provider.")
        _learn(place, provider, store, as_json)
        return
    if name is None or provider:
        raise click.UsageError("Give a NAME to retire, or --from and a list of models.")
    if cancel:
        if has_terms or new:
            raise click.UsageError("--cancel takes a NAME, and none of a retirement's terms.")
        _cancel(name, store, as_json)
        return
    if deadline is None and not dry_run:
        raise click.UsageError("Missing option '--deadline'.")
    operator = open_operator(store) if dry_run else open_to_change(store, new=new)
    at = operator.now() if operator.is_contract(name) else now()
    done = operator.retire(
        name,
        deadline=parse_time(deadline, at) if deadline else None,
        cutoff=parse_time(cutoff, at) if cutoff else None,
        successor=successor,
        brownouts=_brownouts(brownouts, at),
        new=new,
        dry_run=dry_run,
        remedy=remedy,
        reopen=reopen,
    )
    for warning in done.warnings:
        say(f"Warning: {warning}", err=True)
    if as_json:
        print_json(done)
        return
    say(f"{'Would retire' if dry_run else 'Retired'} {name} in {done.store}.")
    say(f"Cutoff:    {dated(done.cutoff)}")
    say(f"Deadline:  {dated(done.deadline)}")
    if done.successor:
        say(f"Successor: {done.successor}")
    for outage in done.brownouts:
        length = show_span(micros(outage.end) - micros(outage.start))
        say(f"Brownout:  {dated(outage.start)}, for {length}")
    print_leased(done.leased)
    if done.window:
        print_window(done.window, dry_run=dry_run)
    else:
        print_affected(name, done.affected)
    if done.parking:
        say(f"These cannot finish in time: {', '.join(done.parking)}")


def _brownouts(texts: tuple[str, ...], at: int) -> Brownouts | None:
    if texts in (("auto",), ("none",)):
        return texts == ("auto",)
    asked = []
    for text in texts:
        start, slash, length = text.partition("/")
        if not slash:
            raise click.UsageError(f"--brownout takes START/LENGTH, such as +7d/15m, not {text!r}.")
        asked.append((parse_time(start, at), length))
    return asked or None


def _cancel(name: str, store: str | None, as_json: bool) -> None:
    done = open_operator(store).cancel_retirement(name)
    if as_json:
        print_json(done)
        return
    if done.changed:
        say(f"Called off the retirement of {name} in {done.store}.")
    else:
        say(f"There is no retirement under the name {name} in {done.store}.")
    print_lifted(done)


def _learn(place: str, provider: str | None, store: str | None, as_json: bool) -> None:
    operator = open_operator(store, create=store is None)
    ends = operator.retire_from(place, provider=provider)
    if as_json:
        print_json({"store": operator.store, "models": ends})
    elif ends:
        say(f"Learned the list. These models of {operator.store} have an end:")
        print_standings(ends)
    else:
        say(f"Learned the list. No model that {operator.store} has used has an end in it.")
