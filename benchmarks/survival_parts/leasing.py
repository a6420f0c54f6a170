"""The same service, whose operator retires, revokes and rations through a real `Lifecycle`."""

from functools import cache

import lameduck
from benchmarks.survival_parts.client import current
from benchmarks.survival_parts.plans import ENDS, MENDED, QUOTAS, TOOLS
from benchmarks.survival_parts.service import ROUND_TRIP, Service, answer, refusal
from lameduck import Operator

LEASE = "lameduck/lease"
_TOOL = {"name": "lease", "inputSchema": {"type": "object"}, "_meta": {"lameduck/leases": True}}


@cache
def _provider(store):
    def clock():
        return current.service()

    return lameduck.Lifecycle(store, clock=clock), Operator(store, clock=clock)


class LeasingService(Service):
    def __init__(self, folder, plan, path):
        super().__init__(plan, path)
        self._life, self._operator = _provider(folder / "provider.db")
        self._target = f"{plan.id}/" + ("*" if self.fault.tools == TOOLS else self.fault.tools[0])

    def _capability(self, tool):
        """Successors lie outside what the operator retires."""
        return f"{self.plan.id}/{tool}" if tool in TOOLS else f"{self.plan.id}.v2/{tool}"

    def listing(self):
        return [*super().listing(), _TOOL]

    def call(self, tool, arguments, meta):
        if tool != _TOOL["name"]:
            return super().call(tool, arguments, meta)
        self.sleep(ROUND_TRIP)
        self.record("check", action=arguments["action"])
        self._operate()
        if self._expired():
            return refusal(self._code())
        if arguments["action"] == "release":
            self._life.release(self.plan.agent, arguments["lease"])
            return answer("released")
        needs = {self._capability(name): calls for name, calls in arguments["needs"].items()}
        try:
            lease = self._life.lease(
                self.plan.agent, needs, arguments["seconds"], arguments.get("lease")
            )
        except lameduck.Refused as refused:
            return refusal(refused.code)
        calls = {name.partition("/")[2]: calls for name, calls in lease.calls.items()}
        given = {"id": lease.id, "calls": calls, "seconds": lease.seconds}
        return answer("leased", **{LEASE: given})

    def _mend(self):
        if self.fault.kind in QUOTAS:
            self._operator.quota(self._target, None)
        else:
            self._operator.restore(self._target)
            self._operator.cancel_retirement(self._target)
        self.record("mended")

    def _expired(self):
        """A token is checked before the lifecycle is, so no lease outlasts it."""
        return self.fault.kind == "token expiry" and self._in_force(TOOLS[0])

    def _withholds(self, tool, meta):
        self._operate()
        if self._expired():
            return self._code()
        try:
            self._life.admit(self.plan.agent, self._capability(tool), lease=meta.get(LEASE))
        except lameduck.Refused as refused:
            return refused.code
        return None

    def _operate(self):
        """Make the operator's change, before the first request that comes after its time."""
        fault, operator = self.fault, self._operator
        if self.mended and "operated" in self.happened and "mended" not in self.happened:
            self._mend()
        due = self.now >= fault.at - fault.notice and not (
            self.mended or "operated" in self.happened
        )
        if not due or fault.kind == "token expiry" or fault.kind not in (*ENDS, *QUOTAS):
            return
        if fault.kind in QUOTAS:
            operator.quota(self._target, fault.quota, per=MENDED, new=True)
        elif fault.notice:
            operator.retire(self._target, deadline=self.moment(fault.at), new=True)
        else:
            operator.revoke(self._target, new=True)
        self.record("operated")
