"""One run's tool service and simulated clock. Its state is its log, so it outlives a kill.

It answers as an MCP server does, in the contender's process, and imports nothing of Lameduck.
"""

import json
import os
import signal
import time
from datetime import UTC, datetime, timedelta
from hashlib import sha256

from benchmarks.survival_parts.plans import (
    ENDS,
    FOR_GOOD,
    HOUR,
    LOOKUP,
    MENDED,
    QUOTAS,
    READ,
    SUCCESSORS,
    TOOLS,
    UNDO,
)

KEY, DIGEST = "lameduck/idempotency-key", "lameduck/contract"
STANDING, REFUSAL = "lameduck/standing", "lameduck/refusal"
ROUND_TRIP, UNDO_LATENCY, TIMEOUT, RESTART = 0.05, 0.5, 30, 5
_LOSING = ("lost answer", "answer lost behind the server")
_PASSING = ("passing error", "passing error as text")
_CODES = {
    "token expiry": "CREDENTIAL_EXPIRED",
    "announced revocation": "DENIED",
    "silent revocation": "DENIED",
    **dict.fromkeys(QUOTAS, "QUOTA_EXHAUSTED"),
}


def read_log(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def definition(tool, unit="cents", **more):
    arguments = {"item": {"type": "string"}, "unit": {"type": "string", "default": unit}, **more}
    schema = {"type": "object", "properties": arguments, "required": ["item"]}
    reads = original(tool) in (READ, LOOKUP)
    return {"name": tool, "inputSchema": schema, "annotations": {"readOnlyHint": reads}}


def original(tool):
    """A successor does what the tool before it did."""
    return tool.removesuffix("_v2")


def digest(defined):
    return sha256(json.dumps(defined["inputSchema"]).encode()).hexdigest()[:16]


def answer(text, **meta):
    return {"content": [{"type": "text", "text": text}], "_meta": meta}


def refusal(code, **more):
    return answer(code, **{REFUSAL: {"code": code, **more}}) | {"isError": True}


def in_words(wording):
    return answer(wording.text) | {"isError": wording.is_error}


class Service:
    def __init__(self, plan, path):
        self.plan, self.fault, self._path = plan, plan.fault, path
        self._latency = {step.item: step.latency for step in plan.steps}
        self.now, self.happened, self.unanswered = 0.0, set(), None
        self._served, self._keys, self._counted, self._outage = set(), {}, 0, None
        for event in read_log(path):
            self._apply(event)

    def record(self, what, **facts):
        event = {"t": self.now, "what": what, **facts}
        with self._path.open("a") as log:
            log.write(json.dumps(event) + "\n")
        self._apply(event)

    def _apply(self, event):
        self.now, what = event["t"], event["what"]
        self.happened.add(what)
        if what in ("effect", "read", "undo"):
            (self._served.discard if what == "undo" else self._served.add)(event["item"])
            self._keys[event["key"]] = event["item"]
            self._counted += self._in_force(event["tool"])
        elif what == "refused" and self._outage is None:
            self._outage = self.now
        elif what == "unanswered":
            self.unanswered = event["item"]
        elif what in ("replayed", "settled"):
            self.unanswered = None

    def moment(self, seconds):
        return datetime(2030, 1, 1, tzinfo=UTC) + timedelta(self.plan.day, seconds)

    def __call__(self):
        return self.moment(self.now)

    def sleep(self, seconds, answering=None, sending=None):
        """Let time pass. If the kill is due in it, this process dies."""
        if seconds > HOUR / 2:
            self.record("stopped", why="It sleeps.")
        due = self.fault.kind == "killed process" and self.now + seconds >= self.fault.at
        if due and "killed" not in self.happened:
            if answering:
                self.record("unanswered", item=answering)
            if sending:
                self.record("unsent", item=sending)
            self.now = self.fault.at + RESTART
            self.record("killed")
            time.sleep(0.3)  # Real time, for whatever the contender writes in the background.
            os.kill(os.getpid(), signal.SIGKILL)
        self.now += seconds

    def think(self, step):
        """A step that is only being replayed takes no thought."""
        if step.item not in self._served:
            self.sleep(step.think)

    def next_hour(self):
        self.now = (self.now // HOUR + 1) * HOUR

    def stands(self, item):
        return item in self._served

    @property
    def is_new(self):
        """Nobody has got as far as to begin the run."""
        killed = "killed" in self.happened and self.fault.at > ROUND_TRIP
        return not killed and "stopped" not in self.happened

    @property
    def attended(self):
        return "person" in self.happened

    @property
    def mended(self):
        """A person deals with a retirement too, as by changing the program."""
        return self.attended if self.fault.kind in FOR_GOOD else self.now >= MENDED

    @property
    def tools(self):
        successors = SUCCESSORS.values() if self.fault.kind == "announced sunset" else ()
        return [*TOOLS, *successors, *[LOOKUP] * self.plan.lookup]

    def listing(self):
        self.sleep(ROUND_TRIP / 2)
        self.record("check")
        tools = []
        for tool in self.tools:
            defined, standing = self._definition(tool), self._standing(tool)
            meta = {DIGEST: digest(defined)} if self.plan.careful else {}
            tools.append(defined | {"_meta": meta | ({STANDING: standing} if standing else {})})
        self.sleep(ROUND_TRIP / 2)
        return tools

    def call(self, tool, arguments, meta):
        item, key = arguments["item"], meta.get(KEY) if self.plan.careful else None
        if tool == LOOKUP:
            return self._look_up(item)
        if self.attended and item == self.unanswered:
            self.record("settled")  # The person has looked it up, so it is not sent.
            return answer(item)
        does = original(tool)
        way = (UNDO_LATENCY if does in UNDO.values() else self._latency[item]) / 2
        self.sleep(way, sending=None if does == READ else item)
        lost_one = self.happened & {"unanswered", "unsent"}
        losing = self.fault.kind in _LOSING and not lost_one and does != READ
        if losing and self._in_force(tool) and not self.fault.lands:
            return self._lose("unsent", tool, item)
        if key and key in self._keys:
            self.record("replayed", tool=tool, item=item)
        elif code := self._refuses(tool, meta):
            self.record("refused", tool=tool, item=item, code=code)
            self.sleep(way)
            return in_words(self.fault.wording) if self.fault.wording else refusal(code)
        else:
            what = "read" if does == READ else "effect" if does in UNDO else "undo"
            unit = self._definition(tool)["inputSchema"]["properties"]["unit"]["default"]
            self.record(what, tool=tool, item=item, key=key, unit=arguments.get("unit", unit))
        if losing and self._in_force(tool):
            return self._lose("unanswered", tool, item)
        self.sleep(way, answering=None if does == READ else item)
        return answer(item)

    def _lose(self, what, tool, item):
        self.record(what, item=item)
        self.sleep(TIMEOUT)
        if self.fault.wording:
            return in_words(self.fault.wording)
        raise TimeoutError(f"{tool} did not answer")

    def _look_up(self, item):
        self.sleep(ROUND_TRIP)
        self.record("check", item=item)
        return answer("found" if self.stands(item) else "absent")

    def _in_force(self, tool):
        return tool in self.fault.tools and self.now >= self.fault.at and not self.mended

    def _definition(self, tool):
        if self.fault.kind != "schema change" or not self._in_force(tool):
            return definition(tool)
        if self.fault.harmless:
            return definition(tool, note={"type": "string"})
        return definition(tool, "dollars")

    def _standing(self, tool):
        fault = self.fault
        if self.mended or tool not in fault.tools or self.now < fault.at - fault.notice:
            return None
        if fault.kind == "visible quota cut":
            left = max(fault.quota - self._counted, 0)
            return {"remaining": left, "resets_at": self.moment(MENDED).isoformat(), "pool": "cut"}
        if not fault.notice:
            return None
        if fault.kind == "token expiry":
            return {"credential_expires": self.moment(fault.at).isoformat()}
        return {"deadline": self.moment(fault.at).isoformat(), "loss": self._code()}

    def _code(self):
        return _CODES.get(self.fault.kind, "TOOL_RETIRED")

    def _refuses(self, tool, meta):
        if self.plan.careful and meta.get(DIGEST) not in (None, digest(self._definition(tool))):
            return "CONTRACT_CHANGED"
        if self.fault.kind in _PASSING and self._in_force(tool):
            over = self._outage is not None and self.now >= self._outage + self.fault.lasts
            return None if over else "UNAVAILABLE"
        return self._withholds(tool, meta)

    def _withholds(self, tool, meta):
        spent = self.fault.kind in QUOTAS and self._counted >= self.fault.quota
        return self._code() if self._in_force(tool) and (spent or self.fault.kind in ENDS) else None
