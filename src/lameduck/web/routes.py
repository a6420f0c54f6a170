"""An application's routes as capabilities, such as ``GET /v1/items/{id}``."""

import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from starlette.routing import Host, Mount, Route, compile_path
from starlette.types import Scope

from lameduck.core.checks import MAX_NAME_BYTES

_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")


class RoutePattern(NamedTuple):
    method: str | None
    """None for any."""
    regex: re.Pattern[str]
    name: str | None
    """None for what is no capability, but takes requests that a later route would match."""


def _flat(routes: Any) -> Iterator[tuple[Any, Any]]:
    """Each route as it is served and as it was declared. FastAPI nests those of its routers."""
    unfold = getattr(sys.modules.get("fastapi.routing"), "iter_route_contexts", None)
    if unfold is None:
        return ((route, route) for route in routes)
    return ((route, route.original_route) for route in unfold(routes))


def patterns(routes: Any, own: object, prefix: str = "") -> Iterator[RoutePattern]:
    """In the order in which they are tried. ``own`` serves the routes that Lameduck added."""
    for route, declared in _flat(routes):
        if isinstance(declared, Host):
            yield from patterns(route.routes, own, prefix)
        elif isinstance(declared, Mount):
            yield from patterns(route.routes, own, prefix + route.path)
            yield RoutePattern(None, _regex(f"{prefix}{route.path}/{{rest:path}}"), None)
        elif isinstance(declared, Route):
            path = prefix + route.path
            shown = re.sub(r"{(\w+):\w+}", r"{\1}", path)
            ours = getattr(route.endpoint, "__self__", None) is own
            for method in _methods(route):
                name = f"{method} {shown}"
                named = not ours and len(name.encode()) <= MAX_NAME_BYTES
                yield RoutePattern(method, _regex(path), name if named else None)


def _regex(path: str) -> re.Pattern[str]:
    """A mount and a route within it may have parameters of one name. The later keeps it."""
    unique = re.sub(r"{(\w+)(?=[:}].*{\1[:}])", lambda found: f"{{outer{found.start()}", path)
    return compile_path(unique)[0]


def _methods(route: Any) -> list[str]:
    """HEAD goes with GET."""
    if not route.methods:
        defined = [method for method in _METHODS if hasattr(route.endpoint, method.lower())]
        return defined or list(_METHODS)
    return sorted(route.methods - {"HEAD"} if "GET" in route.methods else route.methods)


def applications(app: Any, prefix: str = "") -> Iterator[tuple[Any, str]]:
    """It and those that are mounted in it, each with its path."""
    yield app, prefix
    for route, declared in _flat(getattr(app, "routes", ())):
        if isinstance(declared, Mount):
            yield from applications(route.app, prefix + re.sub(r":\w+}", "}", route.path))


def path_of(scope: Scope) -> str:
    """Without the ``root_path``, as the router sees it."""
    path: str = scope["path"]
    root = scope.get("root_path")
    return path[len(root) :] if root and path.startswith(f"{root}/") else path


class RouteFinder:
    """Finds a request's route if that is one of the ``limited``. The others cost one match."""

    def __init__(self, every: Iterable[RoutePattern], limited: Iterable[str]) -> None:
        self._every, self._limited = list(every), set(limited)
        alternatives = {
            re.sub(r"\(\?P<\w+>", "(?:", one.regex.pattern)
            for one in self._every
            if one.name in self._limited
        }
        self._may_be_limited = re.compile("|".join(sorted(alternatives)) or "(?!)").match

    def find(self, scope: Scope) -> tuple[str, dict[str, str]] | None:
        """The capability, and the values of its parameters."""
        path, method = path_of(scope), scope["method"]
        if not self._may_be_limited(path):
            return None
        for wanted in (method, "GET") if method == "HEAD" else (method,):
            for one in self._every:
                if one.method in (wanted, None) and (found := one.regex.match(path)):
                    if one.name and one.name in self._limited:
                        return one.name, found.groupdict()
                    if one.method or wanted != "HEAD":
                        return None
        return None
