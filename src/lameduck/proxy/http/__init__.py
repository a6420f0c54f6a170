"""The proxy as an HTTP server."""
