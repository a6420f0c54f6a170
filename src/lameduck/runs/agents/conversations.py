"""A conversation goes from an agent's prompt to its answer. Its steps are keyed by place."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec import DecodeError, Struct, field, json

from lameduck.core.steps import State, Step
from lameduck.core.verdict import Verdict
from lameduck.errors import LameduckError
from lameduck.runs import around
from lameduck.runs.agents.replies import AgentTool, ToolRefusal, ToolReply
from lameduck.runs.session import Session
from lameduck.store.agents.conversations import call_key, turn_key
from lameduck.store.failures.step_errors import KeptError


class AskedCall(Struct, frozen=True):
    """A tool call as the model asked for it."""

    id: str | None
    name: str
    arguments: Mapping[str, Any]

    @classmethod
    def parsed(cls, id: str | None, name: str, arguments: object) -> "AskedCall":
        """A model may write anything where a JSON object belongs."""
        if isinstance(arguments, str):
            with suppress(DecodeError, RecursionError):
                arguments = json.decode(arguments or "{}")
        if not isinstance(arguments, dict):
            arguments = {} if arguments is None else {"arguments": arguments}
        return cls(id, name, arguments)


class TurnStop(Struct):
    """What kept a conversation from getting past a turn. See `stops`."""

    error: BaseException | None = None
    in_call: bool = False
    is_replayed: bool = False
    due: dict[str, list[KeptError | None]] = {}
    """What the calls that are under way have to raise. The first of them looks it up."""


class AgentTurn(Struct, eq=False):
    """One answer of the model, and how far its calls have come. Turn 0 is in the history."""

    number: int
    calls: list[AskedCall] = []
    last: bool = False
    """It also gives the agent's answer, so the model will not read how its calls end."""
    fits: bool = False
    """Its writes were judged together, and all fitted."""
    limited: int = 0
    """How often the request that follows it has been rate limited."""
    taken: set[int | str] = set()
    """The places that were given to calls which share an id."""
    others: dict[str, int] = {}
    """Steps that the model did not ask for, by name."""
    worked: set[str] = set()
    """The tools of which a call has worked."""
    stop: TurnStop = field(default_factory=TurnStop)

    def asked(self, id: str | None, name: str, arguments: Mapping[str, Any]) -> AskedCall:
        """A call in the model's own words, which a parameter's new default leaves as they are."""
        alike = [one for one in self.calls if (one.id, one.name) == (id, name)]
        given = (
            one for one in alike if all(arguments.get(k) == v for k, v in one.arguments.items())
        )
        return next(given, alike[0] if len(alike) == 1 else AskedCall(id, name, arguments))

    def place_of(self, call: AskedCall) -> int | str:
        """Ids and arguments only tell a call from its siblings. Both recur in other turns."""
        places = [place for place, one in enumerate(self.calls, 1) if one.id == call.id]
        if len(places) == 1 and call.name == self.calls[places[0] - 1].name:
            return places[0]
        alike = [place for place in places if self.calls[place - 1] == call]
        named = [place for place in places if self.calls[place - 1].name == call.name]
        for place in alike or named:
            if place not in self.taken:
                self.taken.add(place)
                return place
        return self.next_other(call.name)

    def next_other(self, name: str) -> str:
        self.others[name] = self.others.get(name, 0) + 1
        return f"{name}-{self.others[name]}"


class RefusedCalls(Struct):
    """The latest calls of a tool, which the model was told are refused."""

    turn: AgentTurn
    tool: AgentTool
    refusal: ToolRefusal
    calls: list[AskedCall] = []
    may_have_acted: bool = False
    went_on: bool = False
    """Another write has worked in a later turn."""


class Conversation:
    """A conversation as one entry into its run holds it."""

    def __init__(self, session: Session, number: int, past: dict[str, Step]) -> None:
        self.session = session
        self.number = number
        self.past = past
        """Its steps from earlier entries, by key."""
        self.turn = AgentTurn(0)
        self.tools: Mapping[str, AgentTool] = {}
        """Those that the model is offered now. The adapter keeps them up to date."""
        self.busy: set[str] = set()
        """The keys of the calls that are under way."""
        self.stop: LameduckError | None = None
        """Why it cannot go on, even if the framework caught that."""
        self.unknown: str | None = None
        """A write that the framework gave up waiting for."""
        self.owed: dict[str, list[tuple[AgentTurn, str]]] = {}
        """By tool, the calls that the model was told to make and has not: when, and how."""
        self.refused: dict[str, RefusedCalls] = {}
        """By the name of their tool."""
        self.refused_at: dict[str, str] = {}
        """By tool, the key of the latest step for which a call of it became due."""
        self.excused: list[tuple[str, Mapping[str, Any]]] = []
        """The names and arguments of the calls that a person lets the agent end without."""
        self.carried: list[tuple[AgentTurn, AskedCall, ToolReply | None]] = []
        """Calls from before an approval, until the tools are known. None: asked for again."""
        self.refusals: list[Verdict] = []
        """Why each model that was tried for the next turn did not answer."""
        self.broke_off = False
        """Its last turn failed or was refused, so running the agent again means going on."""

    def turn_key(self, turn: int) -> str:
        return turn_key(self.number, turn)

    def call_key(self, turn: AgentTurn, place: int | str) -> str:
        return call_key(self.number, turn.number, place)

    def answered_before(self, turn: int) -> Step | None:
        """The step of a turn that an earlier entry paid for."""
        step = self.past.get(self.turn_key(turn))
        return step if step and step.state == State.DONE and step.result is not None else None

    def ended_before(self, key: str) -> Step | None:
        """The step of a call whose result or error an earlier entry kept."""
        step = self.past.get(key)
        return step if step and step.state in (State.DONE, State.FAILED) else None


def session_for(adapter: str) -> Session:
    """The run that an agent works in."""
    if session := around.session():
        return session
    raise LameduckError(
        f"An agent with {adapter} needs a run around it, to keep its conversation in. Call it "
        'inside `with lameduck.Guard().run("an id for this task"):`, or in a @guard.job.'
    )
