"""What another process, agent or person needs to carry a parked run on."""

import re
import shlex
from datetime import datetime
from typing import Any

from msgspec import Struct, json, to_builtins

from lameduck.core.masks import printable
from lameduck.core.times import show_time
from lameduck.core.verdict import Finding

MOST_STEPS = 200
"""A handoff lists this many steps of each sort, the latest; ``counts`` covers them all."""
_SHOWN = 10
CONVERSATIONS = "lameduck.conversations"
"""The name in ``state`` of an agent's conversations: lines of text, by key."""

ENTER_AGAIN = "enter the same run id again"
BY_THE_MODEL = "have the model call the proxy's extra tool with the action resume"


class StepNote(Struct, frozen=True):
    key: str
    capability: str
    tool: str
    group: str | None


class Handoff(Struct, frozen=True, kw_only=True):
    """Why a run stopped and where it stands. ``str()`` gives Markdown, `to_json` signed JSON."""

    format: int = 1
    run: str
    caller: str
    code: str
    reason: str
    created_at: datetime
    findings: tuple[Finding, ...]
    successor: str | None
    retry_at: datetime | None
    counts: dict[str, int]
    done: list[StepNote]
    in_flight: list[StepNote]
    unknown: list[StepNote]
    undone: list[StepNote]
    half_done_groups: list[str]
    left: dict[str, int] | None
    """Calls per capability. None if the run declared no needs, so that nobody knows."""
    state: dict[str, Any]
    stale_state: list[str]
    """The names in ``state`` that refer to a capability that was lost."""
    next_command: str
    signer: str = ""
    signature: str = ""

    def statement(self) -> bytes:
        return statement_of(to_builtins(self))

    def to_json(self) -> str:
        return json.encode(self).decode()

    def __str__(self) -> str:
        return self.markdown(ENTER_AGAIN)

    def markdown(self, way_on: str) -> str:
        advice = f"Next: {_code(self.next_command)}, then {way_on}."
        return f"{self.account()}\n\n{printable(advice)}"

    def account(self) -> str:
        """The Markdown without the next command, for a reader who resumes it in another way."""
        lines = [f"# Handoff for run {_code(self.run)}", "", f"**{self.code}**: {self.reason}", ""]
        for title, state, steps in (
            ("Done", "done", self.done),
            ("In flight", "started", self.in_flight),
            ("Unknown", "unknown", self.unknown),
            ("Undone", "undone", self.undone),
        ):
            if steps or state == "done":
                keys = [step.key for step in steps]
                lines.append(f"- {title}: {_list(keys, self.counts.get(state, 0)) or 'nothing'}")
        if self.half_done_groups:
            lines.append(f"- Half-done groups, by first step: {_list(self.half_done_groups)}")
        if self.left is None:
            lines.append("- Left: unknown, as the run declared no needs")
        else:
            left = [f"{calls} x {_code(name)}" for name, calls in self.left.items()]
            more = f" and {len(left) - _SHOWN} more" if len(left) > _SHOWN else ""
            lines.append(f"- Left: {', '.join(left[:_SHOWN]) or 'nothing'}{more}")
        saved = [(name, value) for name, value in self.state.items() if name != CONVERSATIONS]
        for name, value in saved[:_SHOWN]:
            stale = " (refers to the lost capability)" if name in self.stale_state else ""
            text = json.encode(value).decode()
            text = text if len(text) <= 500 else f"{text[:497]}..."
            lines.append(f"- Saved {_code(name)}: {_code(text)}{stale}")
        if self.successor:
            lines.append(f"- Successor: {_code(self.successor)}")
        if self.retry_at:
            lines.append(f"- Retry at: {show_time(self.retry_at)}")
        for key, said in self.state.get(CONVERSATIONS, {}).items():
            lines += ["", f"## Conversation {_code(key)}", "", *(f"    {line}" for line in said)]
        return "\n".join(printable(line) for line in lines)


def statement_of(fields: dict[str, Any]) -> bytes:
    """What is signed: a handoff's JSON without its signature, compact and with sorted keys."""
    return json.encode({k: v for k, v in fields.items() if k != "signature"}, order="sorted")


def next_command(run: str, unknown: list[StepNote], store: str | None) -> str:
    """The command that moves a run on, quoted for a shell."""
    names = [run, unknown[0].key] if unknown else [run]
    options = ["--store", store] if store else []
    if unknown:
        options.append("--happened")
    dashed = any(name.startswith("-") for name in names)
    words = [*options, "--", *names] if dashed else [*names, *options]
    command = shlex.join(["lameduck", "resolve" if unknown else "show", *words])
    return f"{command}  # or --did-not-happen; check first" if unknown else command


def _list(names: list[str], total: int = 0) -> str:
    shown = ", ".join(_code(name) for name in names[-_SHOWN:])
    earlier = max(total, len(names)) - min(len(names), _SHOWN)
    return f"{shown} and {earlier} earlier" if earlier else shown


def _code(text: str) -> str:
    """Markdown that shows ``text`` as it is, whatever it holds."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if len(fence) > 1 else f"`{text}`"
