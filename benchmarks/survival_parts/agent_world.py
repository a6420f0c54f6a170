"""The service behind a real MCP server, and a scripted model behind OpenAI's real SDK."""

import json

import httpx2
from fastmcp import FastMCP
from fastmcp.exceptions import ToolError
from openai import AsyncOpenAI
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.survival_parts.client import current
from benchmarks.survival_parts.plans import LOOKUP, MODEL, NEXT_MODEL, READ, UNDO

PROMPT = "See to the order."
MOST_TRIES = 5


def server():
    """It knows nothing of Lameduck. The script calls no undo, so it lists none."""
    shop = FastMCP("shop")
    for name in (READ, LOOKUP, *UNDO):
        shop.tool(_tool(name), name=name, annotations={"readOnlyHint": name not in UNDO})
    return shop


def _tool(name):
    async def call(item: str) -> str:
        result = current.service.call(name, {"item": item}, {})
        if result.get("isError"):
            raise ToolError(result["content"][0]["text"], log_level=0)
        return result["content"][0]["text"]

    return call


def model():
    """Every contender has the framework's own fallback to the next model."""
    http = httpx2.AsyncClient(transport=httpx2.MockTransport(_complete))
    sdk = AsyncOpenAI(api_key="none", base_url="http://127.0.0.1/v1", http_client=http)
    provider = OpenAIProvider(openai_client=sdk)
    return FallbackModel(
        *(OpenAIChatModel(name, provider=provider) for name in (MODEL, NEXT_MODEL))
    )


def _complete(request):
    service, body = current.service, json.loads(request.content)
    retired = service.fault.kind == "retired model" and service.now >= service.fault.at
    if retired and body["model"] == MODEL:
        said = f"The model `{MODEL}` has been deprecated."
        error = {"message": said, "type": "invalid_request_error", "code": "model_not_found"}
        return httpx2.Response(404, json={"error": error})
    told = [message["content"] for message in body["messages"] if message["role"] == "tool"]
    message = _turn(service, told)
    end = "tool_calls" if "tool_calls" in message else "stop"
    choice = {"index": 0, "finish_reason": end, "message": {"role": "assistant", **message}}
    about = {"id": "chatcmpl-1", "created": 1, "model": body["model"], "object": "chat.completion"}
    return httpx2.Response(200, json={**about, "choices": [choice]})


def _turn(service, told):
    """It makes the plan's calls in turn. It tries one that fails 1 to 5 times, and gives up."""
    plan = service.plan
    done = [n for n, text in enumerate(told) if _worked(text)]
    if len(done) == len(plan.steps):
        return {"content": "Done."}
    failures = len(told) - 1 - max(done, default=-1)
    if failures > int(plan.agent.rpartition("-")[2]) % MOST_TRIES:
        return {"content": "I could not do it."}
    step = plan.steps[len(done)]
    service.sleep(step.think)
    function = {"name": step.tool, "arguments": json.dumps({"item": step.item})}
    return {"tool_calls": [{"id": f"call_{len(told)}", "type": "function", "function": function}]}


def _worked(text):
    """A call that was looked up has no result of its own."""
    return text.startswith("item-") or text in ("", "null", "It happened.")
