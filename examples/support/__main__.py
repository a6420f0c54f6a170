"""``python -m examples.support`` takes agent.py through a retirement, a lost scope and a kill."""

import os
import subprocess
import sys
import tempfile

import lameduck
from examples.support.services import Services


def start_agent(title):
    print(f"\n== {title}", flush=True)
    command = [sys.executable, "-m", "examples.support.agent", "ticket-7", "Order 1042 is broken."]
    return subprocess.Popen(command, stderr=subprocess.STDOUT)


def kill():
    print("  [machine] the agent is killed", flush=True)
    agent.kill()


with tempfile.TemporaryDirectory() as home, Services() as services:
    os.environ.update(
        LAMEDUCK_HOME=home,
        LAMEDUCK_STORE=f"{home}/store.db",
        SHOP_URL=services.url,
        OPENAI_BASE_URL=f"{services.url}/v1",
        OPENAI_API_KEY="none",
        NO_PROXY="127.0.0.1",
        no_proxy="127.0.0.1",
        PYDANTIC_AI_NO_BANNER="1",
    )
    start_agent("The model retires after one turn, and then the e-mail is refused").wait()

    print("\n== The scope is granted again: lameduck restore send_email", flush=True)
    services.may_send = True
    lameduck.Operator().restore("send_email")

    services.before_last_turn = kill
    agent = start_agent("The agent is run again, and killed")
    agent.wait()

    services.before_last_turn = lambda: True
    start_agent("The agent is run once more").wait()

    print(f"\nTurns bought: {services.turns}.", end=" ")
    print(f"Refunds: {len(services.refunds)}. E-mails: {len(services.emails)}.")
    services.shutdown()
