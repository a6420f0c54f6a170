"""A guarded HTTP client outside any step."""

from contextlib import contextmanager

import httpx
import requests

import lameduck
from lameduck.http import guarded
from tests.matrix.entries.base import CALL, OK, Entry
from tests.matrix.services import HttpService


class Httpx(Entry):
    def start(self):
        self.service = HttpService(self)
        self.guard = self.enter_context(lameduck.Guard(self.store, caller=self.caller))

    def new_client(self):
        return httpx.Client(trust_env=False, verify=False)

    @contextmanager
    def cell(self):
        with super().cell(), self.new_client() as client:
            self.client = guarded(client, self.guard, self.capability)
            yield

    def do(self, work, *actions):
        for action in actions:
            if action == CALL:
                self.service.create(self.client)
            elif callable(action):
                action()
        return OK


class Requests(Httpx):
    def new_client(self):
        session = requests.Session()
        session.trust_env = False
        return session
