"""The Model Context Protocol: the proxy, and what else speaks to a server."""
