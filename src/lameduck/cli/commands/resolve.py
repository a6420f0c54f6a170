import click
from msgspec import DecodeError, json

from lameduck.cli.common import json_option, print_json, say, store_option
from lameduck.cli.stores import open_operator
from lameduck.cli.tables import heading, preview, print_unknown


@click.command()
@click.argument("run")
@click.argument("step")
@click.option("--happened", is_flag=True, help="The write took effect. It is not repeated.")
@click.option("--result", metavar="JSON", help="What it returned. Default: null.")
@click.option("--did-not-happen", is_flag=True, help="It had no effect, and can no longer have.")
@store_option
@json_option
def command(
    run: str,
    step: str,
    happened: bool,
    result: str | None,
    did_not_happen: bool,
    store: str | None,
    as_json: bool,
) -> None:
    """Say what became of a write whose outcome is unknown.

    Look in the service itself first. `lameduck status` lists such writes.

    \b
    lameduck resolve order-42 charge --happened --result '{"id": "ch_1"}'
    lameduck resolve order-42 charge --did-not-happen
    lameduck resolve DRAFT complete --happened
    """
    if happened == did_not_happen:
        raise click.UsageError("Say either --happened or --did-not-happen.")
    if result is not None and not happened:
        raise click.UsageError("A step that did not happen has no --result.")
    try:
        value = None if result is None else json.decode(result)
    except (DecodeError, RecursionError, UnicodeError) as error:
        advice = """Text needs its quotes, as in '"ch_1"'."""
        raise ValueError(f"--result is not JSON ({error}). {advice}") from None
    operator = open_operator(store)
    done = operator.resolve(run, step, happened=happened, result=value)
    if as_json:
        print_json({"store": operator.store, "step": done})
        return
    outcome = "happened" if happened else "did not happen"
    if operator.is_draft(run):
        say(f"Recorded in {operator.store}: the completion of draft {run} {outcome}.")
        say(f"The draft is {operator.draft(run).status}.")
        return
    say(f"Recorded in {operator.store}: step {step} of run {run} {outcome}.")
    replay = f"replays its result as {preview(done.result)}"
    say(f"Entering the run again {replay if happened else 'makes the call again'}.")
    if unknown := operator.run(run).unknown:
        heading("Still unknown")
        print_unknown(unknown[:10])
