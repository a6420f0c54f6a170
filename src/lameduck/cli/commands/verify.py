import sys
from typing import BinaryIO

import click

from lameduck.cli.common import counted, json_option, print_json, print_table, say, store_option
from lameduck.cli.progress import progress_line
from lameduck.cli.stores import open_operator
from lameduck.operator.signatures import own_key, public_key, verify_handoff
from lameduck.operator.verifying import Verification

_LARGEST_HANDOFF = 256 * 2**20


@click.command()
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@click.option(
    "--trust", metavar="KEY", multiple=True, help="Accept only these public keys. Repeatable."
)
@click.option("--public-key", "print_key", is_flag=True, help="Print your public key, and stop.")
@click.option("--handoff", type=click.File("rb"), help="Check a handoff's JSON, not a store.")
@store_option
@json_option
def command(
    runs: tuple[str, ...],
    trust: tuple[str, ...],
    print_key: bool,
    handoff: BinaryIO | None,
    store: str | None,
    as_json: bool,
) -> None:
    """Check that no receipt was edited, dropped or reordered.

    It also checks every signature, and that steps, results and handoffs agree with their receipts.
    Without --trust, any key may have signed. Exits with 1 if it finds a problem.

    \b
    lameduck verify
    lameduck verify order-42 --trust "$(lameduck verify --public-key)"
    lameduck verify --handoff handoff.json --trust KEY
    """
    if bool(runs) + print_key + bool(handoff) > 1:
        raise click.UsageError("Give only one of RUN, --public-key and --handoff.")
    if print_key:
        print_json({"public_key": public_key()}) if as_json else say(public_key())
        return
    if handoff:
        found = verify_handoff(handoff.read(_LARGEST_HANDOFF), handoff.name, trust)
        what = f"The handoff in {found.store}"
    else:
        with progress_line() as show:
            found = open_operator(store).verify(
                runs or None, trust=trust, progress=lambda so_far: show(f"Read {_size(so_far)}")
            )
        what = f"{_size(found)} in {found.store}"
    if as_json:
        print_json(found)
    else:
        _print(found, what, pinned=bool(trust))
    sys.exit(0 if found.ok else 1)


def _size(found: Verification) -> str:
    return f"{counted(found.receipts, 'receipt')} in {counted(found.chains, 'chain')}"


def _print(found: Verification, what: str, *, pinned: bool) -> None:
    if not found.ok:
        rows = ([one.chain, one.code.replace("_", " "), one.message] for one in found.problems)
        print_table(["chain", "problem", "detail"], rows)
        say()
        damaged = f"{counted(found.damaged, 'chain')} damaged" if found.chains else "damaged"
        say(f"{what}: {damaged}.")
        return
    say(f"{what}: intact.")
    if found.unsealed:
        say(f"Not under a signature yet, in live or killed runs: {found.unsealed:,}.")
    own = own_key()
    for key, _ in found.signers.most_common(20):
        whose = "your key" if key == own else "trusted" if pinned else "NOT your key"
        say(f"Signed by {key} ({whose})")
    if not pinned and found.signers.keys() - {own}:
        say("Whoever can write a store can sign it anew. Pin the keys that you know with --trust.")
