import click

from lameduck.cli.common import json_option, print_json, say, store_option
from lameduck.cli.contracts import print_contracts, print_leased
from lameduck.cli.stores import new_option, open_to_change
from lameduck.cli.tables import print_affected


@click.command()
@click.argument("name")
@click.option("--caller", help="Only for this caller. Default: for all.")
@click.option("--reason", help="Why. Handoffs and refusals quote it.")
@click.option("--unsafe", is_flag=True, help="End open leases too. A whole contract always does.")
@new_option
@store_option
@json_option
def command(
    name: str,
    caller: str | None,
    reason: str | None,
    unsafe: bool,
    new: bool,
    store: str | None,
    as_json: bool,
) -> None:
    """Deny a capability at once, or close a contract as unsafe.

    Running processes see it before their next write. `lameduck restore` lifts it.

    \b
    lameduck revoke crm.write --reason "wrong account"
    lameduck revoke 'git/*' --caller nightly
    """
    done = open_to_change(store, new=new).revoke(
        name, caller=caller, reason=reason, new=new, unsafe=unsafe
    )
    if as_json:
        print_json(done)
        return
    if done.contract:
        say(f"Closed {name} as unsafe in {done.store}. Its drafts can be exported or migrated.")
        print_contracts([done.contract])
        return
    say(f"Revoked {name} for {done.caller or 'every caller'} in {done.store}.")
    print_leased(done.leased, "To end them now, add --unsafe.")
    print_affected(name, done.affected)
