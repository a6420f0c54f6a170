"""One run's tool service and simulated clock. Its state is its log, so it outlives a kill.

It answers as an MCP server does, in the contender's process, and imports nothing of Lameduck.
"""

import json
import os
import signal
import time
from datetime import UTC, datetime, timedelta
from hashlib import sha256

from benchmarks.survival_parts.plans import ENDS, MENDED, QUOTAS, READ, TOOLS, UNDO

KEY, DIGEST = "lameduck/idempotency-key", "lameduck/contract"
STANDING, REFUSAL = "lameduck/standing", "lameduck/refusal"
ROUND_TRIP, UNDO_LATENCY, TIMEOUT, RESTART = 0.05, 0.5, 30, 5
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
    return {"name": tool, "inputSchema": schema, "annotations": {"readOnlyHint": tool == READ}}


def digest(defined):
    return sha256(json.dumps(defined["inputSchema"]).encode()).hexdigest()[:16]


def answer(text, **meta):
    return {"content": [{"type": "text", "text": text}], "_meta": meta}


def refusal(code, **more):
    return answer(code, **{REFUSAL: {"code": code, **more}}) | {"isError": True}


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

    def sleep(self, seconds, answering=None):
        """Let time pass. If the kill is due in it, this process dies."""
        due = self.fault.kind == "killed process" and self.now + seconds >= self.fault.at
        if due and "killed" not in self.happened:
            if answering:
                self.record("unanswered", item=answering)
            self.now = self.fault.at + RESTART
            self.record("killed")
            time.sleep(0.3)  # Real time, for whatever the contender writes in the background.
            os.kill(os.getpid(), signal.SIGKILL)
        self.now += seconds

    def think(self, step):
        """A step that is only being replayed takes no thought."""
        if step.item not in self._served:
            self.sleep(step.think)

    def mend(self):
        self.now = max(self.now, MENDED)
        self.record("mended")

    @property
    def mended(self):
        return "mended" in self.happened

    def listing(self):
        self.sleep(ROUND_TRIP / 2)
        self.record("check")
        tools = []
        for tool in TOOLS:
            defined, standing = self._definition(tool), self._standing(tool)
            meta = {DIGEST: digest(defined)} if self.plan.careful else {}
            tools.append(defined | {"_meta": meta | ({STANDING: standing} if standing else {})})
        self.sleep(ROUND_TRIP / 2)
        return tools

    def call(self, tool, arguments, meta):
        item, key = arguments["item"], meta.get(KEY) if self.plan.careful else None
        way = (UNDO_LATENCY if tool in UNDO.values() else self._latency[item]) / 2
        self.sleep(way)
        if key and key in self._keys:
            self.record("replayed", tool=tool, item=item)
        elif code := self._refuses(tool, meta):
            self.record("refused", tool=tool, item=item, code=code)
            self.sleep(way)
            return refusal(code)
        else:
            what = "read" if tool == READ else "effect" if tool in UNDO else "undo"
            unit = self._definition(tool)["inputSchema"]["properties"]["unit"]["default"]
            self.record(what, tool=tool, item=item, key=key, unit=arguments.get("unit", unit))
        losing = self.fault.kind == "lost answer" and "unanswered" not in self.happened
        if losing and tool != READ and self._in_force(tool):
            self.record("unanswered", item=item)
            self.sleep(TIMEOUT)
            raise TimeoutError(f"{tool} did not answer")
        self.sleep(way, answering=None if tool == READ else item)
        return answer(item)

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
        if self.fault.kind == "passing error" and self._in_force(tool):
            over = self._outage is not None and self.now >= self._outage + self.fault.lasts
            return None if over else "UNAVAILABLE"
        return self._withholds(tool, meta)

    def _withholds(self, tool, meta):
        spent = self.fault.kind in QUOTAS and self._counted >= self.fault.quota
        return self._code() if self._in_force(tool) and (spent or self.fault.kind in ENDS) else None
