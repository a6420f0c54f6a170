import click

from lameduck.cli.common import counted, json_option, print_json, say, store_option
from lameduck.cli.contracts import print_leased
from lameduck.cli.stores import new_option, open_to_change


@click.command()
@click.argument("name")
@click.argument("calls", type=click.IntRange(0), required=False)
@click.option("--per", metavar="SPAN", help="The time in which CALLS are allowed: 1m, 1h, 7d.")
@click.option("--caller", help="This caller's own quota. Default: each caller has that many.")
@click.option("--shared", is_flag=True, help="One quota for all callers together.")
@click.option("--off", is_flag=True, help="Lift the quota.")
@new_option
@store_option
@json_option
def command(
    name: str,
    calls: int | None,
    per: str | None,
    caller: str | None,
    shared: bool,
    off: bool,
    new: bool,
    store: str | None,
    as_json: bool,
) -> None:
    """Set or lift a quota on a capability or a contract.

    \b
    lameduck quota enquiry@1 100 --per 1h
    lameduck quota 'git/*' 500 --per 1d --shared
    lameduck quota enquiry@1 --caller nightly --off
    """
    if (calls is None, per is None) != (off, off):
        raise click.UsageError("Give either CALLS and --per, or --off.")
    operator = open_to_change(store, new=new)
    done = operator.quota(name, calls, per=per, caller=caller, shared=shared, new=new)
    whose = done.caller or ("all callers together" if shared else "each caller")
    if as_json:
        print_json(done)
    elif calls is not None:
        say(f"{name} allows {counted(calls, 'call')} per {per} for {whose} in {done.store}.")
        print_leased(done.leased)
    elif done.changed:
        say(f"Lifted the quota of {name} for {whose} in {done.store}.")
    else:
        say(f"There was no quota of {name} for {whose} in {done.store}.")
