"""Which of a client's requests the proxy has a part in."""

from lameduck.core.mcp.answers import member
from lameduck.mcp import tasks
from lameduck.mcp.calls import ToolCall
from lameduck.mcp.exchange import Exchange
from lameduck.mcp.extra_tool import GuardCall
from lameduck.mcp.frames import Frame
from lameduck.mcp.gate import Gate
from lameduck.mcp.listing import Link
from lameduck.mcp.menu import Page
from lameduck.mcp.task_queries import TaskQuery


def exchange_for(gate: Gate, request: Frame, link: Link) -> Exchange | None:
    """None for a request that is passed on as it came."""
    method = request.message["method"]
    if method == "tools/call":
        name = member(request.message, "params").get("name")
        if name in gate.lessors:
            return None  # Asking for a lease, or giving one back, is no work.
        return (GuardCall if name == gate.guard else ToolCall)(gate, request, link)
    if method == "tools/list":
        return Page(gate, request, link)
    return TaskQuery(gate, request, link) if method in tasks.METHODS else None
