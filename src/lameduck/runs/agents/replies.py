"""What an adapter says of an agent's tools, and of what they answer."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from lameduck.capabilities.tools import Tool
from lameduck.core.masks import scrubbed
from lameduck.core.steps import Effect
from lameduck.runs.agents.transcripts import REPLY
from lameduck.store.values import codec


class AgentTool(Struct, frozen=True):
    """One of an agent's tools, as its framework describes it."""

    name: str
    function: Callable[..., Any] | None = None
    read_only: bool = False
    idempotent: bool = False
    is_mcp: bool = False
    """Its error is a server's answer to the whole call, and not to one request of several."""
    is_agent: bool = False
    is_last: bool = False
    """Its result ends the conversation, so no model would read its error."""

    is_built_in: bool = False
    """It is no function, but a shell, an editor or such, which the model's vendor defines."""

    @property
    def passes_on(self) -> bool:
        """Its result is what something else said, so it does not show that the tool is shut."""
        return self.is_agent or self.is_built_in

    @property
    def declared(self) -> Tool[..., Any] | None:
        """What ``@lameduck.tool`` made of its function, beneath any other decorator."""
        found: object = self.function
        while found is not None and not isinstance(found, Tool):
            found = getattr(found, "__wrapped__", None)
        return found

    @property
    def has_undo(self) -> bool:
        """The undo is given the stored result, which then has to be the function's own."""
        return self.as_tool().undo is not None

    def as_tool(self) -> Tool[..., Any]:
        """Undeclared, it is a write named after itself, unless its annotations say more."""
        effect = "read" if self.read_only else "idempotent" if self.idempotent else "write"
        return self.declared or undeclared(self.name, self.name, effect)


class AgentTools(Mapping[str, AgentTool]):
    """An agent's tools by name. Each is described only when it is asked for."""

    def __init__(self, own: Mapping[str, Any], describe: Callable[[str, Any], AgentTool]) -> None:
        self._own, self._describe = own, describe
        self._described: dict[str, AgentTool] = {}

    def __getitem__(self, name: str) -> AgentTool:
        if name not in self._described:
            self._described[name] = self._describe(name, self._own[name])
        return self._described[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._own)

    def __len__(self) -> int:
        return len(self._own)


@lru_cache(maxsize=4096)
def undeclared(capability: str, name: str, effect: Effect) -> Tool[..., Any]:
    return Tool(lambda **_: None, capability, effect, name=name)


class ToolRefusal(Struct):
    """A call's error says that access, money, quota or the tool itself is lacking."""

    code: str
    reason: str
    retry_at: int | None
    successor: str | None
    """The tool that it says to call instead."""
    may_have_acted: bool = True


class ToolReply(Struct):
    """How a tool call ended, in the framework's view."""

    value: Any = None
    """The tool's result. It is all that a resolved or verified step has."""
    error: str | None = None
    """What the model is told instead."""
    extra: Any = None
    """Whatever else the adapter needs to give the same answer again."""
    successor: str | None = None
    """The tool that the model is told to call instead."""
    refusal: ToolRefusal | None = None
    text: str | None = None
    """The result as text, which may be an error that does not say so. It is not stored."""
    cause: BaseException | None = None
    """The exception behind ``error``. It is read, and not stored."""
    pause: bool = False
    """The framework stopped to ask someone, and will make the call again."""
    is_live: bool = False
    """The adapter has just given it, and still holds the framework's own result."""
    key: str = ""
    """Of the call's step."""
    is_excused: bool = False
    """A person has said since that the agent may end without the call."""

    def stored(self) -> Any:
        if self.error is None and self.extra is None and self.refusal is None:
            return self.value
        refusal = astuple(self.refusal) if self.refusal else ()
        return {REPLY: [self.value, self.error, self.extra, self.successor, *refusal]}

    @classmethod
    def from_stored(cls, kept: Any) -> "ToolReply":
        if type(kept) is not dict or REPLY not in kept:
            return cls(kept)
        value, error, extra, successor, *refusal = kept[REPLY]
        return cls(value, error, extra, successor, ToolRefusal(*refusal) if refusal else None)


def can_be_kept(value: Any) -> bool:
    try:
        return codec.is_plain(value) or bool(codec.dump(value))
    except codec.Unstorable:
        return False


def error_text(error: BaseException) -> str:
    """What a model is told of an exception that would otherwise have ended the agent."""
    return scrubbed(f"{type(error).__name__}: {error}".removesuffix(": "), longest=2000)
