"""Serving the console and the receiver of notices, for `serve` and `demo --console`."""

import signal
import socket
from contextlib import closing, suppress
from importlib.util import find_spec

from lameduck.cli.common import say

_EVERYWHERE = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def check_extra() -> None:
    if not all(map(find_spec, ("jinja2", "starlette", "uvicorn"))):
        raise ValueError("This needs the web extra: pip install 'lameduck[web]'")


def serve(store: str | None, host: str, port: int, *, trusting: bool | None) -> None:
    """Until interrupted. ``trusting`` is whether notices have an issuer; None says nothing."""
    import uvicorn
    from starlette.applications import Starlette
    from starlette.routing import Mount

    from lameduck.api.notices.receiver import Receiver
    from lameduck.api.stores import open_store
    from lameduck.operator.operator import Operator
    from lameduck.web import notices
    from lameduck.web.console import Console

    with _bind(host, port) as bound, closing(open_store(store)) as opened:
        name = _EVERYWHERE.get(host, host)
        name = f"[{name}]" if ":" in name else name
        url, console = (
            f"http://{name}:{bound.getsockname()[1]}",
            Console(Operator(opened), name),
        )
        routes = [*notices.routes(Receiver(opened) if trusting else None), Mount("", console.app)]
        say(f"Console: {url}/?token={console.token}")
        if trusting is not None:
            say(
                f"Notices: {url}/notices"
                if trusting
                else "Notices: off, since the settings name no issuer."
            )
        say(f"Store:   {opened.name}")
        say("Whoever has that link can change the store. Ctrl-C stops it, and ends the link.")
        # The access log would hold the token.
        config = uvicorn.Config(
            Starlette(routes=routes),
            log_level="warning",
            access_log=False,
            ws="none",
            timeout_graceful_shutdown=5,
        )
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the caller tidies up.
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([bound])


def _bind(host: str, port: int) -> socket.socket:
    """Listening before the URL is printed, so that whoever reads it can connect at once."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        bound = socket.create_server((host, port), family=family)
    except OSError as error:
        raise ValueError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None
    # asyncio sets this only on sockets that it made. Without it a reply waits 40 ms for an ACK.
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return bound
