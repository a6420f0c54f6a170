"""Starting and stopping a proxy, on stdio or on a port."""

import asyncio
import os
import re
import signal
import threading
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lameduck.core.masks import secrecy
from lameduck.proxy.greeting import Greeting
from lameduck.proxy.stdio import StdioProxy
from lameduck.wire.streams import Streams
from lameduck.wire.upstream import Address, Command, ServerError, log

if TYPE_CHECKING:
    from lameduck.api.settings_file import Settings
    from lameduck.proxy.client import ProxiedClient
    from lameduck.runs.proxied.caller_names import CallerNames

_LAST_ANSWERS = 5.0
"""Seconds for the answers that are due when the client closes its end."""
_TIME_TO_EXIT = 8.0
_LOCK_FILE = "lameduck.lock"


@dataclass(frozen=True)
class Proxy:
    target: Command | Address
    name: str
    named: bool
    """The user chose the name. One that was derived may be another proxy's too."""
    identity: Sequence[str]
    """Tells this server from others, and holds no secret from the environment."""
    settings: "Settings | None"
    store: str | None
    observe: bool
    poll: float | None
    """Seconds between listings, if the user has set them."""
    keeps_arguments: bool = False
    caller_headers: Collection[str] = ()
    account: str | None = None
    """Whose account the server is reached with, if the user has said so."""
    lock: str | None = None
    """The lock file, if the user has named one."""


async def on_stdio(proxy: Proxy) -> None:
    stop = _stop_signal()
    streams = Streams(lambda paused: relay.server.throttle(paused))
    relay = StdioProxy(proxy.target, streams.write)
    greeting, ends = Greeting(), (streams.closed, stop, relay.failed)
    # First, so that the server starts up while the store is opened.
    await relay.server.open()
    try:
        from lameduck.effects.awaiting import drive

        clients, names = _clients(proxy, shared=False)
        run = f"{proxy.name}-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(3).hex()}"
        caller, former = await drive(names.in_folder(os.getcwd()))
        relay.client = clients(caller, run)
        from lameduck.proxy.credentials import is_editor
        from lameduck.proxy.routing import exchange_for

        await streams.open(greeting.feed)
        await _first(greeting.came.wait(), *(end.wait() for end in ends))
        is_personal = is_editor(greeting.message(), os.environ)
        if is_personal and (kept := await drive(names.in_editor(caller))) != caller:
            relay.client = clients(kept, run)
        relay.client.run.terms.former = former
        relay.route = partial(exchange_for, relay.client)
        greeting.pass_on(relay.feed)
        await _first(relay.tell_changes(), *(end.wait() for end in ends))
        await _first(relay.drained(), stop.wait(), asyncio.sleep(_LAST_ANSWERS))
    except BaseException:
        _exit_soon()
        await relay.server.close()
        raise
    _exit_soon()
    await relay.close()
    await _first(streams.flush(), asyncio.sleep(0.5 if stop.is_set() else _LAST_ANSWERS))
    if relay.failure:
        raise ServerError(relay.failure)


async def on_port(
    proxy: Proxy, host: str, port: int, hosts: Collection[str], origins: Collection[str]
) -> None:
    from lameduck.effects.awaiting import drive
    from lameduck.proxy.http.listen import listening
    from lameduck.proxy.http.origins import OriginCheck
    from lameduck.proxy.http.recognition import Recognition
    from lameduck.runs.proxied.caller_names import digest
    from lameduck.runs.proxied.client_signs import ClientSigns
    from lameduck.runs.proxied.renewals import Renewals
    from lameduck.wire.http.bridge import Bridge
    from lameduck.wire.http.endpoint import Endpoint

    def client_for(caller: str) -> "ProxiedClient":
        return clients(caller, f"{proxy.name}-{caller}")

    stop = _stop_signal()
    clients, names = _clients(proxy, shared=True)
    await drive(names.listen())
    backend = Bridge(proxy.target) if isinstance(proxy.target, Command) else Endpoint(proxy.target)
    if isinstance(backend, Bridge):
        await backend.open()
    store = clients("settings", "settings").run.store
    recognition = Recognition(
        Renewals(store, digest(proxy.name, names.server)[:24]),
        names,
        ClientSigns(store),
        proxy.caller_headers,
        # A command, or a server that gets the proxy's own credential, cannot vouch for a caller's.
        checked=isinstance(proxy.target, Address) and not any(map(secrecy, proxy.target.headers)),
    )
    door = OriginCheck(host, hosts, origins)
    async with listening(host, port, door, backend, client_for, recognition) as url:
        log.info("listening on %s", url)
        await stop.wait()
        _exit_soon()


def _clients(
    proxy: Proxy, *, shared: bool
) -> tuple[Callable[[str, str], "ProxiedClient"], "CallerNames"]:
    """Open the store and read the settings, so that a fault in either shows at the start."""
    from lameduck.api.stores import open_store
    from lameduck.capabilities.access import Access
    from lameduck.capabilities.probes import Watch
    from lameduck.effects.flow import Clock
    from lameduck.proxy.client import ProxiedClient
    from lameduck.proxy.credentials import launch_of
    from lameduck.runs.proxied.caller_names import CallerNames, digest
    from lameduck.runs.proxied.lifetime import ProxiedRun
    from lameduck.wire.catalogue import Catalogue, Polling

    def mine(entries: Collection[Any]) -> list[tuple[str, Any]]:
        every = f"{proxy.name}/*"
        named = ((every if it.capability == proxy.name else it.capability, it) for it in entries)
        return [pair for pair in named if pair[0] == "*" or pair[0].startswith(every[:-1])]

    settings, store = proxy.settings, open_store(proxy.store)
    limits, probes = mine(settings.limits if settings else ()), []
    for name, entry in mine(settings.probes if settings else ()):
        from lameduck.api.ready_probes import from_settings

        probe = from_settings(entry, settings.responses if settings else ())
        probes.append((name, probe, entry.every or "30s", entry.max_age or "1s", "10s"))
    headers = proxy.target.headers if isinstance(proxy.target, Address) else {}
    if headers and all(name != f"{proxy.name}/*" for name, *_ in probes):
        from lameduck.api.ready_probes import fixed_token_probe

        probes.append((f"{proxy.name}/*", fixed_token_probe(headers.values()), "1h", "1h", "10s"))
    effects = {name: entry.effect for name, entry in mine(settings.tools if settings else ())}
    usual_poll = 5.0 if isinstance(proxy.target, Command) else 60.0
    launch = launch_of(proxy.name, proxy.identity, proxy.target, os.environ, proxy.account)
    names = CallerNames(store, proxy.name, launch)
    guard = "lameduck_" + re.sub(r"\W", "_", proxy.name, flags=re.ASCII)[:24]
    if not proxy.named or len(proxy.name) > 24:
        guard += f"_{digest(ascii(list(proxy.identity)), proxy.name)[:4]}"

    pinned = None
    if proxy.lock or os.path.exists(_LOCK_FILE):
        from lameduck.lock.pins import Pins

        path = Path(proxy.lock or _LOCK_FILE).expanduser()
        pinned = Pins(path, proxy.name, proxy.target, required=bool(proxy.lock)).holds

    def given_effect(tool: str) -> str | None:
        narrowest_first = (f"{proxy.name}/{tool}", f"{proxy.name}/*", "*")
        return next((effects[name] for name in narrowest_first if name in effects), None)

    def client(caller: str, run: str) -> ProxiedClient:
        access = Access(store, f"{proxy.name}@{caller}", Clock())
        for name, limit in limits:
            access.limit(name, limit.calls, limit.per)
        for watch in probes:
            access.probes.add(Watch(*watch))
        relayed = ProxiedRun(access, proxy.name, run, shared=shared, observe=proxy.observe)
        relayed.terms.keeps_arguments = proxy.keeps_arguments
        relayed.rules = settings.responses if settings else ()
        polling = Polling(proxy.poll or usual_poll, fixed=proxy.poll is not None)
        return ProxiedClient(relayed, guard, Catalogue(polling, given_effect, pinned))

    client("settings", "settings")
    return client, names


def _exit_soon() -> None:
    """Whatever a server, a store or a probe does meanwhile. A kill loses nothing that matters."""

    def give_up() -> None:
        log.error("could not close in %g seconds, and exits now", _TIME_TO_EXIT)
        os._exit(1)

    timer = threading.Timer(_TIME_TO_EXIT, give_up)
    timer.daemon = True
    timer.start()


def _stop_signal() -> asyncio.Event:
    stop = asyncio.Event()
    for name in ("SIGTERM", "SIGINT", "SIGHUP"):
        with suppress(AttributeError, NotImplementedError):  # Windows
            asyncio.get_running_loop().add_signal_handler(getattr(signal, name), stop.set)
    return stop


async def _first(*waits: Awaitable[object]) -> None:
    tasks = [asyncio.ensure_future(wait) for wait in waits]
    done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    for task in done:
        task.result()
