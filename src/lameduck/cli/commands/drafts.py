import json
import sys
from typing import Any

import click
from msgspec import to_builtins
from msgspec.structs import asdict

from lameduck.cli.common import counted, json_option, print_json, print_table, say, store_option
from lameduck.cli.progress import progress_line
from lameduck.cli.stores import open_operator
from lameduck.cli.tables import hint, preview, relative
from lameduck.core.drafts.draft import Draft, Status
from lameduck.core.masks import MASK
from lameduck.core.times import show_time

status_option = click.option(
    "--status", type=click.Choice([one.value for one in Status]), multiple=True, help="Only these."
)


@click.group()
def command() -> None:
    """List, export, migrate and erase drafts, and read a contract's history."""


def _fields(draft: Draft) -> dict[str, Any]:
    return {name: value for name, value in asdict(draft).items() if name != "value"}


@command.command("list")
@click.argument("name")
@status_option
@click.option("-n", "--limit", type=click.IntRange(1, 10_000), default=50, show_default=True)
@click.option("--after", metavar="ID", help="Start after this draft.")
@store_option
@json_option
def list_(
    name: str,
    status: tuple[str, ...],
    limit: int,
    after: str | None,
    store: str | None,
    as_json: bool,
) -> None:
    """List drafts, the oldest first.

    \b
    lameduck drafts list enquiry@1 --status open
    """
    page = open_operator(store).drafts(name, status=status, limit=limit, after=after)
    if as_json:
        print_json({"items": [_fields(draft) for draft in page.items], "next": page.next})
    elif page.items:
        rows = (
            [one.id, one.owner, one.status, relative(one.created), preview(one.payload, 50)]
            for one in page.items
        )
        print_table(["draft", "owner", "status", "created", "payload"], rows)
    elif not page.next:
        say(f"{name} has no {'such ' * bool(status or after)}drafts.")
    if page.next and not as_json:
        say(f"There may be more: add --after {page.next}")


@command.command()
@click.argument("name")
@status_option
@click.option("--unmasked", is_flag=True, help="Include what stands under secret-looking keys.")
@store_option
def export(name: str, status: tuple[str, ...], unmasked: bool, store: str | None) -> None:
    """Write drafts as lines of JSON: by default, all that are not completed.

    They are kept, and are counted as exported.

    \b
    lameduck drafts export enquiry@1 > drafts.jsonl
    """
    operator, written, hidden = open_operator(store), 0, 0
    with progress_line(wanted=not sys.stdout.isatty()) as show:
        for draft in operator.export(name, status=status, unmasked=unmasked):
            line = json.dumps(to_builtins(_fields(draft)))
            sys.stdout.write(f"{line}\n")
            written, hidden = written + 1, hidden + (not unmasked and MASK in line)
            show(f"Exported {written:,}")
    sys.stdout.flush()
    say(f"Exported {counted(written, 'draft')} of {name} from {operator.store}.", err=True)
    if hidden:
        say(
            f"Secrets are masked in {hidden:,} of them. For a whole copy, add --unmasked.", err=True
        )


@command.command()
@click.argument("owner")
@click.option("--unmasked", is_flag=True, help="Include what stands under secret-looking keys.")
@store_option
@json_option
def of(owner: str, unmasked: bool, store: str | None, as_json: bool) -> None:
    """List one owner's drafts, of every contract. With --json, all that they hold.

    \b
    lameduck drafts of ada
    lameduck drafts of ada --json --unmasked > ada.json
    """
    found = open_operator(store).drafts_of(owner, unmasked=unmasked)
    if as_json:
        print_json({"items": [_fields(draft) for draft in found]})
    elif found:
        rows = (
            [one.id, one.contract, one.status, relative(one.created), preview(one.payload, 50)]
            for one in found
        )
        print_table(["draft", "contract", "status", "created", "payload"], rows)
    else:
        say(f"{owner} has no drafts.")


@command.command()
@click.argument("owner")
@click.option("--dry-run", is_flag=True, help="Count the drafts, and change nothing.")
@store_option
@json_option
def erase(owner: str, dry_run: bool, store: str | None, as_json: bool) -> None:
    """Erase an owner's drafts, and their name from the store. This cannot be undone.

    Their quotas, leases and revocations go too.

    \b
    lameduck drafts erase ada
    """
    operator = open_operator(store)
    done = operator.erase(owner, dry_run=dry_run)
    if as_json:
        print_json({"store": operator.store, "dry_run": dry_run} | asdict(done))
        return
    what = f"{counted(done.drafts, 'draft')} of {owner}, and that name, from {operator.store}"
    say(f"{'Would erase' if dry_run else 'Erased'} {what}.")
    if done.unknown:
        say(f"These may have reached the service behind the handler: {', '.join(done.unknown)}")


def _pairs(texts: tuple[str, ...], option: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        field, equals, value = text.partition("=")
        if not (field := field.strip()) or not equals:
            raise click.UsageError(f"{option} takes a new field, = and a value, not {text!r}.")
        if pairs.setdefault(field, value) != value:
            raise click.UsageError(f"{option} gives {field!r} twice.")
    return pairs


def _value(field: str, text: str, schema: dict[str, Any]) -> Any:
    """Text for a field that takes text, so that a title of 2024 needs no quotes. Else JSON."""
    declared = schema.get("properties", {}).get(field)
    if isinstance(declared, dict) and declared.get("type") == "string":
        return text
    try:
        return json.loads(text)
    except ValueError:
        return text


@command.command()
@click.argument("name")
@click.option("--to", metavar="NAME", help="The new contract. Default: the successor.")
@click.option("--map", "maps", metavar="NEW=OLD", multiple=True, help="Where a field comes from.")
@click.option("--fill", metavar="NEW=VALUE", multiple=True, help="A value for owners to review.")
@click.option("--drop", metavar="OLD", multiple=True, help="An old field to leave behind.")
@click.option("--draft", metavar="ID", help="Only this draft.")
@click.option("--dry-run", is_flag=True, help="Count what would happen, and change nothing.")
@store_option
@json_option
def migrate(
    name: str,
    to: str | None,
    maps: tuple[str, ...],
    fill: tuple[str, ...],
    drop: tuple[str, ...],
    draft: str | None,
    dry_run: bool,
    store: str | None,
    as_json: bool,
) -> None:
    """Move unfinished drafts to another contract. Each keeps its id and its original.

    A draft that is given a --fill value, or does not fit, waits for its owner to confirm it.

    \b
    lameduck drafts migrate enquiry@1 --to enquiry@2 --map body=note --fill title=Enquiry
    """
    operator = open_operator(store)
    if not (to := to or operator.contract(name).successor):
        raise click.UsageError(f"{name} has no successor. Name the new contract with --to.")
    schema = next((one.schema for one in reversed(operator.revisions(to))), {})
    done = operator.migrate(
        name,
        to,
        fields={new: old.strip() for new, old in _pairs(maps, "--map").items()},
        fill={new: _value(new, text, schema) for new, text in _pairs(fill, "--fill").items()},
        drop=drop,
        draft=draft,
        dry_run=dry_run,
    )
    if as_json:
        print_json({"store": operator.store, "dry_run": dry_run} | asdict(done))
        return
    moved = f"{counted(done.migrated, 'draft')} from {name} to {to} in {operator.store}"
    say(f"{'Would migrate' if dry_run else 'Migrated'} {moved}.")
    if done.review_required:
        say(f"Their owners must review {done.review_required:,} of them.")
    if done.skipped:
        say(f"Left alone, with a completion under way or unknown: {done.skipped:,}.")
        say(f"See them: {hint('status')}")


@command.command()
@click.argument("name")
@store_option
@json_option
def history(name: str, store: str | None, as_json: bool) -> None:
    """List each change to a contract's handler, discovery and gate."""
    events = open_operator(store).history(name)
    if as_json:
        print_json(events)
        return
    rows = ([show_time(one.at), one.part, one.what, _facts(one.facts)] for one in events)
    print_table(["time", "part", "change", "detail"], rows)


def _facts(facts: dict[str, Any]) -> str:
    return ", ".join(
        f"{name} ({_facts(fact)})" if isinstance(fact, dict) else f"{name} {fact}"
        for name, fact in facts.items()
        if fact
    )
