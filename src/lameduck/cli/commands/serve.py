"""`lameduck serve`"""

import socket
from contextlib import suppress

import click

from lameduck.cli.common import say, store_option
from lameduck.cli.listening import address


@click.command()
@click.option("--listen", metavar="[HOST:]PORT", default="127.0.0.1:8470", show_default=True)
@store_option
def command(listen: str, store: str | None) -> None:
    """Receive signed notices.

    They count only from the issuers under [notices] in lameduck.toml. Port 0 picks a free one.
    """
    try:
        import uvicorn
        from starlette.applications import Starlette
    except ImportError:
        raise ValueError("This needs the web extra: pip install 'lameduck[web]'") from None
    from lameduck.api.receiver import Receiver
    from lameduck.api.settings import find_settings
    from lameduck.api.stores import open_store
    from lameduck.web import notices

    host, port = address(listen)
    settings, opened = find_settings(), open_store(store)
    trusting = settings and settings.notices and settings.notices.issuers
    app = Starlette(routes=notices.routes(Receiver(opened) if trusting else None))
    with _bind(host, port) as bound:
        url = f"http://{f'[{host}]' if ':' in host else host}:{bound.getsockname()[1]}"
        say(f"Serving {opened.name} at {url}")
        say(f"Notices go to {url}/notices" if trusting else "lameduck.toml trusts no issuer yet.")
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=5)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([bound])


def _bind(host: str, port: int) -> socket.socket:
    """Listening before the URL is printed, so that whoever reads it can connect at once."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise ValueError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None
