import click
from msgspec import DecodeError, json

from lameduck.cli.common import counted, json_option, print_json, say, store_option
from lameduck.cli.stores import open_operator
from lameduck.cli.tables import heading, preview, print_unknown
from lameduck.operator.operator import Operator


@click.command()
@click.argument("run")
@click.argument("steps", metavar="STEP...", nargs=-1)
@click.option("--all", "every", is_flag=True, help="Every unknown step of the run.")
@click.option("--happened", is_flag=True, help="The write took effect. It is not repeated.")
@click.option("--result", metavar="JSON", help="What it returned. Default: null.")
@click.option("--did-not-happen", is_flag=True, help="It had no effect, and can no longer have.")
@store_option
@json_option
def command(
    run: str,
    steps: tuple[str, ...],
    every: bool,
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
    lameduck resolve nightly contact/7 contact/9 --happened
    lameduck resolve nightly --all --did-not-happen
    lameduck resolve DRAFT complete --happened
    """
    if happened == did_not_happen:
        raise click.UsageError("Say either --happened or --did-not-happen.")
    if result is not None and not happened:
        raise click.UsageError("A step that did not happen has no --result.")
    if bool(steps) == every:
        raise click.UsageError("Name the steps, or say --all.")
    if len(steps) != 1:
        if result is not None:
            raise click.UsageError("A --result is for one step.")
        _resolve_many(open_operator(store), run, steps or None, happened, as_json)
        return
    [step] = steps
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
    found = operator.run(run)
    excused = "Once the run is resumed, its agent may end without that call."
    say(excused if done.state == "failed" else found.once_resolved(happened=happened))
    if happened and not found.proxied:
        say(f"The result is {preview(done.result)}.")
    _print_still_unknown(operator, run)


def _resolve_many(
    operator: Operator, run: str, steps: tuple[str, ...] | None, happened: bool, as_json: bool
) -> None:
    keys = operator.resolve_many(run, steps, happened=happened)
    if as_json:
        print_json({"store": operator.store, "steps": keys})
    elif keys:
        outcome = "happened" if happened else "did not happen"
        say(f"Recorded in {operator.store}: {counted(len(keys), 'step')} of run {run} {outcome}.")
        _print_still_unknown(operator, run)
    else:
        say(f"Run {run} has no unknown step.")


def _print_still_unknown(operator: Operator, run: str) -> None:
    if unknown := operator.run(run).unknown:
        heading("Still unknown")
        print_unknown(unknown[:10])
