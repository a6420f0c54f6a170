from contextlib import contextmanager

from tests.matrix import services
from tests.matrix.entries.base import CALL, NEED, OK, Entry
from tests.proxy.harness import code, until


class StdioProxy(Entry):
    """Its one run serves every cell, so a piece of work is new until it uses the cell's tool."""

    kinds = tuple(set(services.MCP_ANSWERS) - {services.HTTP_5XX})
    kind = services.WORKS

    def start(self):
        self.service = services.McpService(self, self.folder)
        self.client = self.connect()
        self.client.call(self.tool)
        [run] = self.operator.runs().items
        self.caller = run.caller

    def connect(self):
        return self.service.shop.proxy()

    @contextmanager
    def answering(self, kind):
        self.kind = kind
        self.client.tools()  # A fresh listing, so that the call itself meets the fault.
        with self.service.answering(kind, self.tool):
            yield

    @contextmanager
    def cell(self):
        self.kind = services.WORKS
        with super().cell():
            yield

    def do(self, work, *actions):
        answer = OK
        for action in actions:
            if action == CALL:
                answer = self.call()
            elif action == NEED:
                self.client.guard("plan", needs={self.tool: 1})
                self.this_cell.callback(self.client.guard, "plan", needs={})
            else:
                action()
        return answer

    def call(self):
        arguments = {"amount": "many" if self.kind == services.INVALID_ARGUMENTS else 1}
        answer = self.ask(arguments)
        result = answer.get("result")
        if result and not result.get("isError"):
            return OK
        return code(result or {}) or f"answered {answer.get('error') or result['content'][0]}"

    def ask(self, arguments):
        before = self.received()
        request = self.client.begin(self.tool, **arguments)
        if not self.service.shop.script.get("calls", {}).get(self.tool, {}).get("silent"):
            return self.client.answer(request)
        until(lambda: self.received() > before)
        self.client.notify("notifications/cancelled", requestId=request)
        until(lambda: self.state() != "started")
        return {"error": "The client gave up waiting."}
