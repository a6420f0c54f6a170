"""Sending each alert once to each channel: a callback, or an address that Apprise knows."""

import logging
from collections.abc import Callable, Iterable
from hashlib import sha256
from inspect import iscoroutinefunction
from typing import Any, NamedTuple

from lameduck.core.masks import scrubbed
from lameduck.core.secrets.values import Found, hide
from lameduck.effects.flow import CallFunction, Clock, Flow, Result, transact
from lameduck.errors import SettingsError, StoreError
from lameduck.jobs import attention
from lameduck.jobs.attention import Alert
from lameduck.jobs.pauses import pause
from lameduck.store.database import Mode, Tx
from lameduck.store.jobs import deliveries
from lameduck.store.jobs.deliveries import Delivery
from lameduck.store.store import Store

_MOST_FAILURES = 3
"""After so many, a channel's other alerts wait for the next time."""
_log = logging.getLogger("lameduck")


class Channel(NamedTuple):
    name: str
    """What the store knows it by. It is never an address, which holds a credential."""
    caller: str | None
    """Whose alerts it gets. None for everyone's."""
    deliver: Callable[[Alert], object]


class Channels:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store, self._clock = store, clock
        self._channels: dict[str, Channel] = {}

    def add_callback(self, callback: Callable[[Alert], object], caller: str) -> None:
        """It has the same name in each process, so that one of them calls it."""
        if not callable(callback):
            raise TypeError(f"on_alert needs a function that takes an alert, not {callback!r:.80}")
        name = f"{caller}/{getattr(callback, '__qualname__', type(callback).__qualname__)}"
        while name in self._channels and self._channels[name].deliver != callback:
            name += "+"
        self._channels[name] = Channel(name, caller, callback)

    def add_addresses(self, addresses: Iterable[str]) -> None:
        for number, address in enumerate(addresses, 1):
            found: list[Found] = []
            hidden = hide(address, found)
            is_weak = any(one.is_guessable for one in found)  # Its digest would give it away.
            name = sha256((f"{number} {hidden}" if is_weak else address).encode()).hexdigest()[:16]
            self._channels[name] = Channel(name, None, _sender(address, number))

    def send(self) -> Flow[None]:
        """Deliver what is new, and what could not be delivered before. This never fails."""
        for channel in list(self._channels.values()):
            try:
                owner = self._store.new_owner()
                try:
                    yield from self._send(channel, owner)
                finally:
                    self._store.drop_owner(owner)
            except StoreError as error:
                _log.warning("Alerts were not sent, and will be tried again: %s", error)

    def _send(self, channel: Channel, owner: str) -> Flow[None]:
        claimed = yield from transact(self._store, Mode.WRITE, self._claim, channel, owner)
        failures = 0
        for alert, tries in claimed:
            due = self._clock.now()
            if failures < _MOST_FAILURES:
                sent: Result = yield CallFunction(_callable(channel.deliver), (alert,), {})
                if not isinstance(sent.error, Exception | None):
                    raise sent.error
                if sent.error is None:
                    yield from self._record(channel, alert, Delivery(None, tries, None))
                    continue
                why = scrubbed(f"{type(sent.error).__name__}: {sent.error}")
                _log.warning("An alert was not delivered, and will be tried again: %s", why)
                failures, tries = failures + 1, tries + 1
                due += pause(tries)
            yield from self._record(channel, alert, Delivery(None, tries, due))

    def _claim(self, tx: Tx, channel: Channel, owner: str) -> list[tuple[Alert, int]]:
        deliveries.lock(tx, channel.name)
        now, known = self._clock.now(), deliveries.of_channel(tx, channel.name)
        alerts, cut_short = attention.needed(tx, channel.caller, now)
        for gone in known.keys() - {alert.id for alert in alerts}:
            if gone.partition("/")[0] not in cut_short:
                deliveries.delete(tx, channel.name, gone)
        claimed = []
        for alert in alerts:
            sender, tries, due = known.get(alert.id, Delivery(None, 0, now))
            if due is not None and due <= now and not tx.alive(sender):
                deliveries.put(tx, channel.name, alert.id, Delivery(owner, tries, due))
                claimed.append((alert, tries))
        return claimed

    def _record(self, channel: Channel, alert: Alert, delivery: Delivery) -> Flow[None]:
        def record(tx: Tx) -> None:
            deliveries.lock(tx, channel.name)
            deliveries.put(tx, channel.name, alert.id, delivery)

        return transact(self._store, Mode.WRITE, record)


def _callable(deliver: Callable[[Alert], Any]) -> Callable[[Alert], object]:
    """An async callback is awaited on the loop that is running, or else on one of its own."""
    if not iscoroutinefunction(deliver):
        return deliver
    import asyncio

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return lambda alert: asyncio.run(deliver(alert))
    return deliver


def _sender(address: str, number: int) -> Callable[[Alert], None]:
    try:
        import apprise
    except ImportError:
        message = "The settings list alerts, which need an extra: pip install 'lameduck[alerts]'"
        raise SettingsError(message) from None
    service = apprise.Apprise()
    if not service.add(address):
        raise SettingsError(
            f"Address {number} of alerts in the settings is not one that Apprise knows. "
            "They look like slack://TOKEN/CHANNEL or mailto://USER:PASSWORD@HOST."
        )

    def deliver(alert: Alert) -> None:
        title = f"Lameduck: {alert.kind.replace('_', ' ')}"
        if not service.notify(str(alert), title, body_format=apprise.NotifyFormat.TEXT):
            raise ConnectionError(f"address {number} of alerts did not take it")

    return deliver
