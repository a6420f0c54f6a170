from functools import partial

import pytest
from click.testing import CliRunner

import lameduck
from lameduck.cli.commands import restore, retire, revoke
from tests.agents import frameworks
from tests.agents.endpoint import Endpoint


@pytest.fixture(scope="session")
def _endpoint():
    with Endpoint() as endpoint:
        yield endpoint
        endpoint.shutdown()


@pytest.fixture
def model(_endpoint):
    _endpoint.reset()
    return _endpoint


@pytest.fixture(params=frameworks.ALL)
def framework(request):
    return request.param


@pytest.fixture
def agent(framework, model):
    """Builds an agent. Each entry builds its own, as a new process would."""
    return partial(frameworks.ALL[framework], model.url)


@pytest.fixture
def guard(tmp_path):
    with lameduck.Guard(tmp_path / "store.db", policy=lameduck.Policy(max_wait="2s")) as guard:
        yield guard


@pytest.fixture
def operator(tmp_path):
    def command(name, *words):
        module = {"restore": restore, "retire": retire, "revoke": revoke}[name]
        lifts = name == "restore" or "--cancel" in words
        words += ("--store", str(tmp_path / "store.db"), *["--new"] * (not lifts))
        done = CliRunner().invoke(module.command, words)
        assert done.exit_code == 0, done.output

    return command


class Desk:
    """A support desk's tools, and what they really did."""

    def __init__(self):
        self.sent, self.refunds, self.looked, self.faults = [], [], [], []

        def look_up(order: str) -> dict:
            """Find an order."""
            self.looked.append(order)
            return {"order": order, "looked": len(self.looked)}

        def send(text: str) -> str:
            """Send an e-mail."""
            if self.faults:
                raise self.faults.pop(0)
            self.sent.append(text)
            return f"sent {text}"

        def refund(order: str) -> str:
            """Refund an order."""
            self.refunds.append(order)
            return f"refunded {order}"

        self.send, self.refund = send, refund
        self.look_up = lameduck.tool("orders.read", effect="read")(look_up)
        self.tools = [self.look_up, send, refund]


@pytest.fixture
def desk():
    return Desk()
