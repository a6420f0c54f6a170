"""The gate before all of an application's own routes."""

from collections.abc import Mapping
from typing import Any

from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lameduck.capabilities.access import View
from lameduck.core.drafts import announcing
from lameduck.drafts.plain import admitting
from lameduck.drafts.plain.admitting import Ruling
from lameduck.drafts.plain.covering import Coverage
from lameduck.drafts.provider import Provider
from lameduck.drafts.toolset import Owner, owner_of, refusal_body
from lameduck.errors import Refused
from lameduck.web import answers, routes


class CoveredApplication:
    """``own`` serves the routes that Lameduck added, which have a gate of their own."""

    def __init__(self, app: Any, life: Provider, owner: Owner, own: object) -> None:
        self._app, self._owner, self._own = app, owner, own
        self._coverage = Coverage(life, self._names)
        self._finder = routes.RouteFinder([], [])
        self._view: View | None = None
        self._marked: list[Any] = []
        self._mark_schemas()
        # Innermost, so that the application's middleware has signed the caller in.
        app.user_middleware.append(Middleware(self._middleware))
        app.middleware_stack = None

    def _names(self) -> list[str]:
        return [one.name for one in routes.patterns(self._app.routes, self._own) if one.name]

    def _middleware(self, app: ASGIApp) -> ASGIApp:
        """This is called as the application starts, when it has all its routes."""
        self._coverage.watch.names()
        self._mark_schemas()

        async def gate(scope: Scope, receive: Receive, send: Send) -> None:
            view = await self._coverage.view()
            if scope["type"] != "http":
                await app(scope, receive, send)
                return
            if view is not self._view:
                self._finder, self._view = self._finder_for(view), view
            rulings: list[Ruling] = []
            values: dict[str, str] = {}
            if found := self._finder.find(scope):
                request, (name, values) = Request(scope), found
                owner, lease = owner_of(self._owner, request), request.headers.get("lameduck-lease")
                rulings.append(await self._coverage.admit(name, owner, lease))
            await _Answer(scope, send, rulings, values).give(app, receive)

        return gate

    def _finder_for(self, view: View) -> routes.RouteFinder:
        every = list(routes.patterns(self._app.routes, self._own))
        names = [one.name for one in every if one.name]
        self._coverage.watch.serve(names)
        return routes.RouteFinder(every, (name for name in names if view.of(name).evidence))

    def _mark_schemas(self) -> None:
        for app, prefix in routes.applications(self._app):
            if callable(getattr(app, "openapi", None)) and app.openapi not in self._marked:
                app.openapi = self._marking(app.openapi, prefix)
                self._marked.append(app.openapi)

    def _marking(self, openapi: Any, prefix: str) -> Any:
        """FastAPI keeps its schema, so the marks go on a copy."""

        def marked() -> dict[str, Any]:
            schema: dict[str, Any] = openapi()
            self._coverage.catch_up()
            paths = {
                path: {
                    method: self._operation(f"{method.upper()} {prefix}{path}", operation)
                    for method, operation in operations.items()
                }
                for path, operations in schema.get("paths", {}).items()
            }
            return schema | {"paths": paths}

        return marked

    def _operation(self, name: str, operation: Any) -> Any:
        ends = announcing.first_to_end(self._coverage.known(name))
        if not ends or not isinstance(operation, dict):
            return operation
        notice, own = self._coverage.notice(name) or "", operation.get("description", "")
        described = own if own.startswith(notice) else f"{notice}\n\n{own}".rstrip()
        return operation | {"deprecated": True, "description": described}


class _Answer:
    """One request's answer, with what the gate has ruled before and during its handler."""

    __slots__ = ("rulings", "scope", "send", "started", "values")

    def __init__(
        self, scope: Scope, send: Send, rulings: list[Ruling], values: Mapping[str, str]
    ) -> None:
        self.scope, self.send, self.rulings, self.values = scope, send, rulings, values
        self.started = False

    async def give(self, app: ASGIApp, receive: Receive) -> None:
        if self.rulings and self.rulings[0].refusal:
            await self._refusal(self.rulings[0])(self.scope, receive, self.send)
            return
        token = admitting.rulings.set(self.rulings)
        try:
            await app(self.scope, receive, self._send)
        except Refused as error:
            if self.started or not (ruling := admitting.behind(error, self.rulings)):
                raise
            await self._refusal(ruling)(self.scope, receive, self.send)
        finally:
            admitting.rulings.reset(token)

    async def _send(self, message: Message) -> None:
        first, self.started = not self.started, True
        if first and self.rulings and (ruling := admitting.to_tell(self.rulings)):
            own = list(message.get("headers", ()))
            taken = {name.lower() for name, _ in own} - {b"link"}
            told = self._headers(ruling, wait=None).items()
            pairs = [(name.lower().encode(), value.encode()) for name, value in told]
            message = {**message, "headers": own + [one for one in pairs if one[0] not in taken]}
        await self.send(message)

    def _headers(self, ruling: Ruling, wait: int | None) -> dict[str, str]:
        root = self.scope.get("app_root_path", self.scope.get("root_path", ""))
        values = self.values or {k: str(v) for k, v in self.scope.get("path_params", {}).items()}
        link = answers.address_of(ruling.standing.successor, values, root)
        return answers.announcing(ruling.standing, ruling.announced, wait, link)

    def _refusal(self, ruling: Ruling) -> Response:
        assert ruling.refusal is not None
        body = refusal_body(ruling.refusal, ruling.standing.successor)
        headers = self._headers(ruling, ruling.wait)
        return answers.problem(answers.status_of(body["code"]), **body, headers=headers)
