"""A function that a step may call, with what Lameduck has to know about it."""

import copy
import gc
import inspect
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from functools import update_wrapper
from operator import attrgetter
from types import BuiltinFunctionType, FunctionType
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    ParamSpec,
    Self,
    SupportsIndex,
    TypeVar,
    cast,
    get_args,
)
from weakref import WeakSet

from lameduck.core import checks
from lameduck.core.codes import Code
from lameduck.core.secrets.declared import declare_secrets
from lameduck.core.steps import Effect
from lameduck.core.times import Span, span
from lameduck.effects import blocks, queues, serving
from lameduck.errors import Refused

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_declared: "dict[str, WeakSet[Tool[..., Any]]]" = {}
"""By capability, so that a later process can find the undo of a step that it did not make."""

_listed: "dict[str, WeakSet[Tool[..., Any]]]" = {}
"""The same, of open clients' tools. Each is bound to a connection, so `find` gives none of them."""

replaced: "ContextVar[tuple[Tool[..., Any], Tool[..., Any]] | None]"
replaced = ContextVar("lameduck.replaced", default=None)
"""A tool that a framework is about to call, and the successor that its step has gone to."""


class Tool(Generic[P, T_co]):
    """Made by `tool`. Outside a run, and inside a step, calling it calls the function."""

    def __init__(
        self,
        function: Callable[P, T_co],
        capability: str,
        effect: Effect = "write",
        undo: Callable[..., Any] | None = None,
        verify: Callable[..., Any] | None = None,
        lands_within: Span = "5m",
        name: str | None = None,
        credentials: str | Iterable[str] = (),
        secrets: str | Iterable[str] = (),
        successor: "Tool[..., Any] | None" = None,
    ) -> None:
        if effect not in get_args(Effect):
            raise ValueError(f"effect must be 'write', 'idempotent' or 'read', not {effect!r}")
        for role, given in (("a tool", function), ("undo", undo), ("verify", verify)):
            if given is not None and not callable(given):
                raise TypeError(f"{role} must be a function, not {given!r:.80}")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("A generator acts after it returns, so it cannot be a tool.")
        update_wrapper(self, function, updated=())
        named = getattr(function, "func", function)
        self.name = name or str(getattr(named, "__name__", type(named).__name__))
        self.function = function
        self.capability = checks.name(capability, "a tool's capability")
        self.effect = effect
        self.verify = verify
        self.lands_within = span(lands_within, "lands_within")
        self.undo: Tool[..., Any] | None = None
        if undo is not None:
            self.undo = undo if isinstance(undo, Tool) else Tool(undo, capability)
        self._describe()
        takes_any = not self.signature or any(p.kind == p.VAR_KEYWORD for p in self.parameters)
        taken = None if takes_any else [*self.bound, *(p.name for p in self.parameters)]
        self.declared = declare_secrets(credentials, secrets, taken)
        if self.undo and not self._can_call(self.undo):
            raise TypeError(
                f"The undo of {self.name} must take the step's result first, "
                f"and after that only arguments that {self.name} takes too."
            )
        self.successor = successor
        if successor is not None:
            self._check_successor(successor)

    def _check_successor(self, successor: "Tool[..., Any]") -> None:
        if not isinstance(successor, Tool):
            raise TypeError(
                f"The successor of {self.name} must be a function declared with "
                f"@lameduck.tool('its.capability'), not {successor!r:.80}."
            )
        if successor.capability == self.capability:
            raise ValueError(f"The successor of {self.name} must use another capability.")
        keywords = [p.name for p in self.parameters if p.kind == p.KEYWORD_ONLY]
        takes_any = any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in self.parameters)
        call = (None,) * len(self._positional), dict.fromkeys(keywords)
        if self.signature and not takes_any and not successor.accepts(*call):
            raise TypeError(f"{successor.name} must take the same arguments as {self.name}.")

    def _can_call(self, undo: "Tool[..., Any]") -> bool:
        leading = 2 if undo._positional[:1] == ["self"] else 1
        mine = {p.name for p in self.parameters}
        anything = not self.signature or any(p.kind == p.VAR_KEYWORD for p in self.parameters)
        named = [p.name for p in undo.parameters[leading:] if anything or p.name in mine]
        rest = {p.name for p in undo.parameters if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        return undo.accepts((None,) * leading, dict.fromkeys(set(named) - rest))

    def _describe(self) -> None:
        try:
            self.signature: inspect.Signature | None = inspect.signature(self.function)
        except ValueError:
            self.signature = None
        self.parameters = list(self.signature.parameters.values()) if self.signature else []
        self._positional = [p.name for p in self.parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        inner = inspect.unwrap(self.function, stop=inspect.ismethod)
        is_plain = isinstance(inner, FunctionType | BuiltinFunctionType)
        self.bound: Mapping[str, object] = {} if is_plain else {"self": inner}
        """What a call is about besides its arguments: a method's object, or a partial's."""
        self.namespace: Mapping[str, Any] = getattr(self.function, "__globals__", {})

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T_co:
        if (block := blocks.directly_inside()) and not serving.serves_others(block):
            raise Refused(
                Code.NOT_A_STEP,
                f"{self.name} was called directly inside run {block.run!r}, where it would be "
                "neither checked nor recorded, and would be called again on each resume. "
                f"Write run.step(key, {self.name}, ...). If this thread works for others, start it "
                "outside the run, or hand it its work through a queue.Queue or a thread pool.",
            )
        if self.successor and (moved := replaced.get()) and moved[0] is self:
            replaced.set(None)
            return cast(T_co, moved[1].function(*args, **kwargs))
        return self.function(*args, **kwargs)

    if not TYPE_CHECKING:
        # By these `inspect` takes it for a function, and so frameworks see whether to await it.
        __code__ = property(attrgetter("function.__code__"))
        __defaults__ = property(attrgetter("function.__defaults__"))
        __kwdefaults__ = property(attrgetter("function.__kwdefaults__"))
        __globals__ = property(attrgetter("namespace"))

    def __deepcopy__(self, _: object) -> Self:
        """As for a function, since frameworks copy the settings that hold their tools."""
        return self

    def __copy__(self) -> Self:
        """Always a new one, whatever `__reduce_ex__` says."""
        made = object.__new__(type(self))
        vars(made).update(vars(self))
        return made

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """One that has taken its function's name is pickled by that, as for a process pool."""
        name = vars(self).get("__qualname__", "")
        if not self.bound and self.namespace.get(name) is self:
            return str(name)
        return super().__reduce_ex__(protocol)

    def __get__(self, instance: object, owner: type | None = None) -> "Tool[..., T_co]":
        """As a method. An undo or verify whose first parameter is ``self`` is bound too."""
        if instance is None or self._positional[:1] != ["self"]:
            return self
        bound = copy.copy(self)
        bound.function = self.function.__get__(instance)
        bound.undo = self.undo and self.undo.__get__(instance)
        bound.successor = self.successor and self.successor.__get__(instance)
        if self.verify and "self" in inspect.signature(self.verify).parameters:
            bound.verify = self.verify.__get__(instance)
        assert self.signature is not None
        bound.parameters, bound._positional = self.parameters[1:], self._positional[1:]
        bound.signature = self.signature.replace(parameters=bound.parameters)
        bound.bound = {"self": bound.function}
        bound.__dict__.update(__wrapped__=bound.function)
        return bound

    def named(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """A call's arguments by name, however they were passed."""
        named = dict(zip(self._positional, args))  # noqa: B905 (the keyword doubles its cost)
        if len(args) > len(named):
            named["*"] = list(args[len(named) :])
        if kwargs:
            named.update(kwargs)
        return named

    def accepts(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bool:
        """False only if Python itself refuses the call, before the function's body."""
        try:
            inspect.signature(self.function, follow_wrapped=False).bind(*args, **kwargs)
        except TypeError:
            return False
        except ValueError:
            pass
        return True


def tool(
    capability: str,
    *,
    effect: Effect = "write",
    undo: Callable[..., Any] | None = None,
    verify: Callable[..., Any] | None = None,
    lands_within: Span = "5m",
    credentials: str | Iterable[str] = (),
    secrets: str | Iterable[str] = (),
    successor: Tool[..., Any] | None = None,
) -> Callable[[Callable[P, T]], Tool[P, T]]:
    """Declare a function as a call to ``capability``, so that it can be a run's step.

    ``effect`` is ``"write"``, ``"idempotent"`` (safe to repeat) or ``"read"``. ``undo`` gets the
    step's result, and those of the step's arguments that it names as further parameters.
    ``verify`` gets the step's arguments when its outcome is unknown, and returns the result (or
    True) if it happened, else None or False. A "no" counts only ``lands_within`` after the call.
    ``successor`` is a tool with the same arguments, which takes over when this capability ends.

    ``credentials`` names arguments that only say who calls, and may be renewed between entries.
    ``secrets`` names those that are part of the call, such as a card. Both are masked.
    """
    if callable(capability):
        raise TypeError("Name the capability, as in @lameduck.tool('crm.write').")

    def declare(function: Callable[P, T]) -> Tool[P, T]:
        made = Tool(
            function,
            capability,
            effect,
            undo,
            verify,
            lands_within,
            credentials=credentials,
            secrets=secrets,
            successor=successor,
        )
        _declared.setdefault(capability, WeakSet()).add(made)
        queues.packages.add(str(made.namespace.get("__name__")).partition(".")[0])
        return made

    return declare


def declared(capability: str) -> list[Tool[..., Any]]:
    return [*_declared.get(capability, ()), *_listed.get(capability, ())]


def add_listed(made: Tool[..., Any]) -> None:
    """Let a client's tool say what undoes and succeeds its capability, before its first step."""
    _listed.setdefault(made.capability, WeakSet()).add(made)


def remove_listed(made: Tool[..., Any]) -> None:
    _listed[made.capability].discard(made)


def capabilities() -> list[str]:
    """Those that a tool is declared for."""
    return [name for name, found in list(_declared.items()) if found]


def find(capability: str, name: str) -> Tool[..., Any] | None:
    """The one plain function declared under these names. Two might serve different accounts."""

    def matching() -> list[Tool[..., Any]]:
        known = list(_declared.get(capability, ()))
        return [t for t in known if t.name == name and t._positional[:1] != ["self"]]

    if len(matching()) > 1:
        gc.collect()
    found = matching()
    return found[0] if len(found) == 1 else None
