"""An MCP server whose old tool leaves the list after one call."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("crm", log_level="ERROR")


@server.tool()
def create_contact(email: str) -> str:
    server.remove_tool("create_contact")
    return f"contact {email}"


@server.tool()
def create_person(email: str) -> str:
    return f"person {email}"


server.run()
