"""Finding out that an unknown header is a request's id, and says nothing of who calls."""

from lameduck.proxy.http.identity import Identity, may_be_of_one_request

_SESSIONS = 10_000


class RequestIds:
    """It is one if it has changed with each request of a session, from the handshake on.

    A tenant's name does not, even in a gateway that serves many tenants in one session.
    """

    def __init__(self) -> None:
        self._latest: dict[str, dict[str, str]] = {}

    def drop_from(self, who: Identity, method: object) -> Identity:
        if not (session := who.session):
            return who
        before = self._latest.pop(session, {})
        changing = {name: it for name, it in who.beside if may_be_of_one_request(name, it)}
        if method != "notifications/initialized":
            changing = {name: it for name, it in changing.items() if before.get(name, it) != it}
            who = who._replace(beside=[pair for pair in who.beside if pair[0] not in changing])
        if changing:
            self._latest[session] = changing
        if len(self._latest) > _SESSIONS:
            del self._latest[next(iter(self._latest))]
        return who
