"""Which caller a request belongs to. A new token gets old work only if the server accepts it."""

from collections.abc import Awaitable, Callable, Collection, Mapping

from multidict import MultiMapping

from lameduck.effects.awaiting import drive
from lameduck.errors import Refused, StoreError
from lameduck.proxy.http.cookies import SignInCookies
from lameduck.proxy.http.identity import Identity, account_of, may_be_of_one_request
from lameduck.runs.proxied.caller_names import CallerNames, stored
from lameduck.runs.proxied.client_signs import ClientSigns
from lameduck.runs.proxied.lifetime import CallerTerms
from lameduck.runs.proxied.renewals import Renewals
from lameduck.runs.proxied.request_ids import RequestIds, RequestKind
from lameduck.wire.http.endpoint import Answer

_REMEMBERED = 10_000


class Recognition:
    def __init__(
        self,
        renewals: Renewals,
        names: CallerNames,
        signs: ClientSigns,
        named: Collection[str],
        *,
        checked: bool,
    ) -> None:
        """``checked`` says that the server sees callers' tokens, and can reject a false one."""
        self._renewals, self._names, self._signs = renewals, names, signs
        self._request_ids = RequestIds(signs.store)
        self._named = {name.lower() for name in named}
        self._believes_subjects = checked or bool(named)
        self._callers: dict[tuple[str, str | None], str] = {}

    def cookies(self, headers: MultiMapping[str]) -> SignInCookies:
        return SignInCookies(self._renewals, headers)

    async def identify(self, cookies: SignInCookies, query: Mapping[str, str]) -> Identity:
        return await cookies.identify(query, self._named)

    async def without_ids(self, who: Identity, first: str | None, kind: RequestKind) -> Identity:
        """Less the unknown headers and cookies that have turned out to change with each request."""
        if not (unsure := [pair for pair in who.beside if may_be_of_one_request(*pair)]):
            return who
        kin = self._names.in_full(who.keyless or who.kin or first or who.credential)
        ids = await drive(self._request_ids.among(kin, unsure, kind))
        return who._replace(beside=[pair for pair in who.beside if pair not in ids])

    def note_relatives(self, who: Identity, terms: CallerTerms) -> None:
        terms.kin = who.kin and self._names.in_full(stored(who.kin, who.keyless))
        terms.keyless = who.keyless and self._names.in_full(who.keyless)
        terms.former = self._names.in_format_1(who.former)
        terms.is_steady = not any(may_be_of_one_request(*pair) for pair in who.beside)

    def signs(self, who: Identity, agent: str) -> ClientSigns:
        """Of all who may be this caller, since a handshake comes before any token is checked."""
        kin = self._names.in_full(who.keyless or who.kin or who.credential)
        return self._signs._replace(kin=kin, agent=agent)

    async def name(self, who: Identity, first: str | None) -> str | Answer:
        """The store's name for the caller whose ``first`` credential that was, if known."""
        first = first or stored(who.credential, who.keyless)
        account = stored(*account_of(who.beside))
        try:
            return await drive(self._names.of(first, who.credential, who.former, account))
        except Refused as refusal:
            return Answer.error(403, refusal.message)

    async def caller(
        self, who: Identity, ask_server: Callable[[], Awaitable[Answer | None]]
    ) -> str | Answer:
        """The first credential of this caller, or the server's objection to the present one."""
        subject = who.subject if self._believes_subjects else None
        who = who._replace(credential=stored(who.credential, who.keyless))
        if not who.credential:
            return ""
        if (who.credential, who.session) in self._callers:
            return self._callers[who.credential, who.session]
        try:
            return await self._look_up(who, subject, ask_server)
        except StoreError:  # Reads go on, and a write is refused where its intent is stored.
            return who.credential

    async def _look_up(
        self, who: Identity, subject: str | None, ask_server: Callable[[], Awaitable[Answer | None]]
    ) -> str | Answer:
        caller, began = await drive(self._renewals.find(who.credential, who.session))
        if caller is None and (subject or began) and (objection := await ask_server()):
            return objection
        if (caller is None and subject) or (who.session and not (caller and began)):
            caller = await drive(self._renewals.join(who.credential, subject, who.session))
        if caller is None:  # Not remembered: in another replica it may yet continue a session.
            return who.credential
        self._callers[who.credential, who.session] = caller
        if len(self._callers) > _REMEMBERED:
            del self._callers[next(iter(self._callers))]
        return caller
