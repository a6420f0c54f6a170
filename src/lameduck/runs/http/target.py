"""What one request is aimed at, from its service down to the request itself."""

import re
import time
from collections.abc import Callable
from functools import cached_property

from msgspec.structs import replace

from lameduck.core.codes import Code
from lameduck.core.responses import graphql, rebuilt, requests
from lameduck.core.responses.generated import Built
from lameduck.core.responses.requests import HttpRequest, Identity, Selectors
from lameduck.core.standing import Standing
from lameduck.core.streaks import Subjects
from lameduck.runs.http.holds import Key
from lameduck.store.values import marks

_WHOSE = re.compile(r"\(credential ([0-9a-f]+)\)")
_NOTHING_SELECTED = Selectors()


class Target:
    """Its names are worked out when they are asked for: an ordinary request needs none."""

    def __init__(
        self, caller: str, service: str, method: str, describe: Callable[[], HttpRequest]
    ) -> None:
        self.caller, self.service, self._describe = caller, service, describe
        self._made = time.time()
        self.safe = method in requests.SAFE_METHODS
        self.selectors = _NOTHING_SELECTED if self.safe else requests.select(self.request)
        model, document = self.selectors.model, self.selectors.graphql
        self.model = requests.model_capability(model) if model else None
        self.asks_for_a_token = not self.safe and requests.asks_for_a_token(self.request)
        self.writes = not (
            self.safe or (document and graphql.only_reads(document)) or self.asks_for_a_token
        )

    @cached_property
    def request(self) -> HttpRequest:
        return self._describe()

    @cached_property
    def identity(self) -> Identity:
        identity = requests.identify(self.request, self.selectors)
        credential = identity.credential
        if credential.is_guessable:
            token, holder = (marks.keyed(one)[-6:] for one in (credential.token, credential.holder))
            return identity._replace(credential=credential._replace(token=token, holder=holder))
        return identity

    @cached_property
    def alike(self) -> str:
        return rebuilt.likeness(self.request, self.selectors)

    @cached_property
    def built(self) -> Built:
        return Built(rebuilt.unpacked(self.request), self._made)

    @property
    def endpoint(self) -> str:
        return f"{self.service} {self.identity.operation}"

    @property
    def itself(self) -> str:
        return f"This one request to {self.service}"

    @property
    def subjects(self) -> Subjects:
        identity = self.identity
        return Subjects(
            call=identity.exact,
            operation=self.model or self.endpoint,
            service=self.service,
            credential=identity.credential.holder,
            writes=self.writes,
            given=lambda: [self.request.url, (self.request.body or b"").decode(errors="replace")],
        )

    def keys(self, *subjects: str | None) -> list[Key]:
        """Where what its credential met at these subjects may be remembered."""
        credential = self.identity.credential
        return [
            Key(self.caller, digest, self.identity.exact if name == self.itself else name)
            for name in filter(None, subjects)
            for digest in dict.fromkeys([credential.holder, credential.token])
        ]

    def key(self, subject: str, loss: Standing) -> Key:
        return self.keys(subject)[0]._replace(credential=self._whose(loss))

    def mark(self, standing: Standing) -> Standing:
        """Say in a standing whose it is."""
        reason = f"{(standing.reason or '')[:400]} (credential {self._whose(standing)})"
        return replace(standing, reason=reason)

    def _whose(self, standing: Standing) -> str:
        """Renewing a token mends its expiry, and nothing else."""
        credential = self.identity.credential
        return credential.token if standing.lost == Code.CREDENTIAL_EXPIRED else credential.holder

    def is_bound_by(self, standing: Standing) -> bool:
        """One key is not held back by what another met."""
        whose = _WHOSE.search(standing.reason or "") if standing.observed else None
        return whose is None or whose[1] == self._whose(standing)
