"""A support agent. Run it again with the same ticket, and it goes on from where it stopped."""

import os
import sys

import httpx2
from pydantic_ai import Agent
from pydantic_ai.models.fallback import FallbackModel

import lameduck
from lameduck.pydantic_ai import LameduckDurability

shop = lameduck.http.guarded(httpx2.Client(base_url=os.environ["SHOP_URL"]))


def find_order(order: str) -> dict:
    """Look an order up."""
    return shop.get(f"/orders/{order}").raise_for_status().json()


def refund(order: str) -> dict:
    """Refund an order in full."""
    return shop.post("/refunds", json={"order": order}).raise_for_status().json()


def send_email(to: str, text: str) -> dict:
    """Write to a customer."""
    return shop.post("/emails", json={"to": to, "text": text}).raise_for_status().json()


model = FallbackModel("openai-chat:old-model", "openai-chat:new-model")
tools = [find_order, refund, send_email]
agent = Agent(model, tools=tools, capabilities=[LameduckDurability()])

if __name__ == "__main__":
    ticket, complaint = sys.argv[1:]
    try:
        with lameduck.Guard().run(ticket):
            print(agent.run_sync(complaint).output)
    except lameduck.Parked as parked:
        sys.exit(str(parked.handoff))
