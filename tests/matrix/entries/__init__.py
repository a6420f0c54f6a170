"""The entry points, under the names by which the tables know them."""

from tests.matrix.entries.agent import AgentCall
from tests.matrix.entries.async_step import AsyncStep
from tests.matrix.entries.draft import Draft
from tests.matrix.entries.http_client import Httpx, Requests
from tests.matrix.entries.http_in_step import HttpInOtherStep, HttpInOwnStep
from tests.matrix.entries.listening_proxy import ListeningProxy
from tests.matrix.entries.mcp_client import McpClient, McpClientForModel
from tests.matrix.entries.mounted import MountedRoute, MountedTool
from tests.matrix.entries.provider import Provider
from tests.matrix.entries.stdio_proxy import StdioProxy
from tests.matrix.entries.sync_step import SyncStep
from tests.matrix.entries.temporal import Temporal

ENTRIES = {
    "sync step": SyncStep,
    "async step": AsyncStep,
    "agent": AgentCall,
    "stdio proxy": StdioProxy,
    "listening proxy": ListeningProxy,
    "MCP client": McpClient,
    "MCP client for a model": McpClientForModel,
    "httpx": Httpx,
    "requests": Requests,
    "HTTP in its own step": HttpInOwnStep,
    "HTTP in another step": HttpInOtherStep,
    "provider": Provider,
    "mounted route": MountedRoute,
    "mounted tool": MountedTool,
    "draft": Draft,
    "Temporal": Temporal,
}
