"""`lameduck notice`"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import click

from lameduck.cli.common import Time, say


@click.group()
def command() -> None:
    """Announce a downgrade with a signed notice.

    \b
    lameduck notice keygen security
    lameduck notice send revoke crm.write --at +10m --key security.key \\
        --audience agents --to http://127.0.0.1:8470/notices
    """


@command.command()
@click.argument("issuer")
@click.option("--key", type=Path, help="The file to make. Default: ISSUER.key.")
def keygen(issuer: str, key: Path | None) -> None:
    """Make the key with which ISSUER signs."""
    from lameduck.api.notices.authority import Authority

    key = key or Path("".join(c if c.isalnum() or c in "-." else "_" for c in issuer) + ".key")
    try:
        Authority.create(issuer, key)
    except OSError as error:
        raise ValueError(str(error)) from None
    public = key.with_suffix(".jwks")
    say(f"# Keep {key} secret. Give {public} to each receiver, with this for its lameduck.toml:")
    say("[notices]")
    say('audience = "agents"')
    say()
    say("[[notices.issuers]]")
    say(f"issuer = {json.dumps(issuer, ensure_ascii=False)}")
    say(f"keys = {json.dumps(public.name, ensure_ascii=False)}")
    say('capabilities = ["*"]  # those that it may speak for')


def _describing_a_notice(function: Callable[..., None]) -> Callable[..., None]:
    from lameduck.core.notices import Action

    existing = click.Path(exists=True, dir_okay=False)
    for option in reversed(
        (
            click.argument("action", type=click.Choice(get_args(Action))),
            click.argument("capabilities", metavar="CAPABILITY...", nargs=-1, required=True),
            click.option("--key", type=existing, required=True, help="The file from keygen."),
            click.option(
                "--audience", required=True, help="The audience in the receiver's settings."
            ),
            click.option("--caller", default="*", help="Whose access it is. Default: everyone's."),
            click.option("--at", type=Time(), help="When it is revoked or retired. Default: now."),
            click.option("--successor", help="What to use instead."),
            click.option("--calls", type=int, help="For a limit: this many calls..."),
            click.option("--per", metavar="DURATION", help="...in this long, such as 1h."),
            click.option("--reason", help="Shown in the handoff."),
        )
    ):
        function = option(function)
    return function


def _signed(key: str, action: Any, capabilities: tuple[str, ...], **details: Any) -> str:
    from lameduck.api.notices.authority import Authority

    return Authority(key).sign(action, *capabilities, **details)


@command.command()
@_describing_a_notice
def sign(**notice: Any) -> None:
    """Print a signed notice, to deliver some other way."""
    say(_signed(**notice))


@command.command()
@_describing_a_notice
@click.option("--to", "urls", metavar="URL", multiple=True, required=True, help="A receiver.")
def send(urls: tuple[str, ...], **notice: Any) -> None:
    """Sign a notice and push it to each receiver. Exit 1 unless all of them stored it."""
    from lameduck.api.fetch import check_url
    from lameduck.api.notices import authority
    from lameduck.core.notices import Rejected

    signed, failed = _signed(**notice), False
    for url in [check_url(url) for url in urls]:
        try:
            authority.send(signed, url)
            say(f"{url} stored the notice.")
        except (Rejected, ConnectionError) as error:
            why = f"rejected the notice ({error.err})" if isinstance(error, Rejected) else "failed"
            say(f"{url} {why}: {error}", err=True)
            failed = True
    if failed:
        raise SystemExit(1)
