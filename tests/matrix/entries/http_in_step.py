"""A guarded HTTP client that a step's tool uses."""

from contextlib import contextmanager, suppress

import httpx

import lameduck
from lameduck.http import guarded
from tests.matrix.entries.sync_step import SyncStep


class HttpInOwnStep(SyncStep):
    """The step and the client name the same capability."""

    @property
    def step_capability(self):
        return self.capability

    @contextmanager
    def cell(self):
        with super().cell(), httpx.Client(trust_env=False, verify=False) as client:
            self.client = guarded(client, self.guard, self.capability)
            yield

    def declare(self):
        return lameduck.tool(self.step_capability)(lambda: self.service.create(self.client))


class HttpInOtherStep(HttpInOwnStep):
    """The rules are set on the client's capability, and the step has another."""

    @property
    def step_capability(self):
        return f"outer/{self.tool}"

    def forget_losses(self):
        self.operator.restore(self.step_capability)
        with suppress(lameduck.Refused):  # The store knows it only if something was lost.
            self.operator.restore(self.capability)
