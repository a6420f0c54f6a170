"""Which of a client's requests the proxy has a part in."""

from lameduck.core.mcp.answers import member
from lameduck.proxy import tasks
from lameduck.proxy.client import ProxiedClient
from lameduck.proxy.exchange import Exchange
from lameduck.proxy.extra_tool import GuardCall
from lameduck.proxy.task_queries import TaskQuery
from lameduck.proxy.tool_call import ToolCall
from lameduck.proxy.tool_list import ToolList
from lameduck.wire.frames import Frame
from lameduck.wire.listing import Link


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
