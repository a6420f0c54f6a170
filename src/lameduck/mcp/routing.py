"""Which of a client's requests the proxy has a part in."""

from lameduck.core.mcp.answers import member
from lameduck.mcp import tasks
from lameduck.mcp.calls import ToolCall
from lameduck.mcp.exchange import Exchange
from lameduck.mcp.extra_tool import GuardCall
from lameduck.mcp.frames import Frame
from lameduck.mcp.gate import ProxiedClient
from lameduck.mcp.listing import Link
from lameduck.mcp.menu import ToolList
from lameduck.mcp.task_queries import TaskQuery


def exchange_for(client: ProxiedClient, request: Frame, link: Link) -> Exchange | None:
    """None for a request that is passed on as it came."""
    method = request.message["method"]
    if method == "tools/call":
        name = member(request.message, "params").get("name")
        if name in client.lessors:
            return None  # Asking for a lease, or giving one back, is no work.
        return (GuardCall if name == client.guard else ToolCall)(client, request, link)
    if method == "tools/list":
        return ToolList(client, request, link)
    return TaskQuery(client, request, link) if method in tasks.METHODS else None
