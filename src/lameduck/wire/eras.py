"""What differs between MCP up to 2025-11-25 (legacy) and from 2026-07-28 (modern)."""

import re
from enum import IntEnum

from lameduck.core.mcp.answers import Json, member
from lameduck.wire import frames
from lameduck.wire.frames import Frame, RequestId

LEGACY = "2025-11-25"
MODERN = "2026-07-28"

VERSION = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
CLIENT = "io.modelcontextprotocol/clientInfo"
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"

GREETINGS = ("initialize", "server/discover")
LISTEN = "subscriptions/listen"
ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
CANCELLED = "notifications/cancelled"
TOOLS_CHANGED = "notifications/tools/list_changed"
WHICH_SDK = {"jsonrpc": "2.0", "id": "lameduck-which-sdk", "method": "ping"}

# The last is what Codex says, whether its time ran out or its user interrupted.
_GAVE_UP = re.compile(r"time[ds]?[ _-]?out|deadline|cancelled by caller", re.IGNORECASE)
_FIRST_ID_IN_JAVA = re.compile(r"[0-9a-f]{8}-0")
_CANCEL_SINCE = {"claude-code": (2, 1), "codex-mcp-client": (0, 177), "opencode": (1, 19)}


class Habit(IntEnum):
    """How a client gives up on a call. The higher, the less its silence shows."""

    UNTOLD = 0
    """It has not said who it is."""
    CANCELS = 1
    UNKNOWN = 2
    SILENT = 3


def envelope(message: Json) -> Json:
    """The params that let the proxy ask as the sender of `message` would. Legacy has none."""
    meta = member(message, "params", "_meta")
    if VERSION not in meta:
        return {}
    return {"_meta": {key: meta[key] for key in (VERSION, CAPABILITIES, CLIENT) if key in meta}}


def answer(request: Json, result: Json) -> Frame:
    """A result of the proxy's own, in the era of the request."""
    if envelope(request):
        result = {**result, "resultType": "complete"}
    return frames.result(request["id"], result)


def tools_changed(subscription: RequestId | None) -> Frame:
    params = None if subscription is None else {"_meta": {SUBSCRIPTION: subscription}}
    return frames.notification(TOOLS_CHANGED, params)


def is_meant(cancellation: Json) -> bool:
    """Clients also cancel a call that they still want, when they tire of waiting for it."""
    return not _GAVE_UP.search(str(cancellation.get("reason"))[:500])


def always_cancels(client: Json) -> bool:
    """Whether a client, by its `clientInfo`, is known never to give up on a call in silence."""
    since = _CANCEL_SINCE.get(str(client.get("name")))
    if since is None:
        return False
    return tuple(map(int, re.findall(r"[0-9]+", str(client.get("version"))[:50]))) >= since


def gives_up_in_silence(request: Json, user_agent: str = "") -> bool:
    """Whether a handshake or a modern request shows a client that sends no cancellation."""
    name = client_of(request).get("name")
    first_id = request["id"] if request["method"] == "initialize" else None
    # Both versions of the Python SDK go by these names. Only 1.x numbers its requests from zero.
    is_old_sdk = (name == "mcp" or user_agent.startswith("python-httpx/")) and first_id == 0
    is_java_sdk = bool(_FIRST_ID_IN_JAVA.fullmatch(str(first_id)))
    return is_old_sdk or is_java_sdk or name == "gemini-cli-mcp-client"


def habit_of(request: Json, user_agent: str = "") -> Habit:
    if gives_up_in_silence(request, user_agent):
        return Habit.SILENT
    return Habit.CANCELS if always_cancels(client_of(request)) else Habit.UNKNOWN


def may_be_old_sdk(initialize: Json) -> bool:
    """Under a program's own name, the Python SDK 1.x greets exactly as the TypeScript SDK does."""
    is_known = gives_up_in_silence(initialize) or always_cancels(client_of(initialize))
    is_alike = list(initialize) == ["method", "params", "jsonrpc", "id"] and initialize["id"] == 0
    return is_alike and not is_known


def is_from_old_sdk(pong: Json) -> bool:
    """Their answers to `WHICH_SDK` differ: TypeScript's begins with its result."""
    return list(pong) == ["jsonrpc", "id", "result"]


def client_of(request: Json) -> Json:
    params = member(request, "params")
    return member(params, "clientInfo") or member(params, "_meta", CLIENT)


def announces_changes(greeting: Json) -> bool:
    """Unasked, that is. A modern server does so only on a subscription."""
    result = member(greeting, "result")
    promised = member(result, "capabilities", "tools").get("listChanged") is True
    return promised and "protocolVersion" in result


def promising_changes(greeting: Frame) -> Frame:
    """The proxy sees the list change, so it can promise to say so where the server does not."""
    capabilities = member(greeting.message, "result", "capabilities")
    tools = capabilities.get("tools")
    if not isinstance(tools, dict) or tools.get("listChanged"):
        return greeting
    tools["listChanged"] = True
    return Frame.of(greeting.message)


def wants_tool_changes(listen: Json) -> bool:
    return member(listen, "params", "notifications").get("toolsListChanged") is True


def acknowledging_changes(subscription: RequestId, by_server: Frame | None = None) -> Frame:
    """A subscription's acknowledgement, with tool changes among what it will deliver."""
    params = member(by_server.message, "params") if by_server else {}
    agreed = member(params, "notifications")
    if by_server and agreed.get("toolsListChanged"):
        return by_server
    return frames.notification(
        ACKNOWLEDGED,
        {
            "_meta": {SUBSCRIPTION: subscription},
            **params,
            "notifications": {**agreed, "toolsListChanged": True},
        },
    )


def must_listen_alone(listen: Json, answer: Json) -> bool:
    """Whether the server takes no subscriptions, so that the proxy has to keep its promise."""
    unknown = member(answer, "error").get("code") == frames.METHOD_NOT_FOUND
    return unknown and wants_tool_changes(listen)
