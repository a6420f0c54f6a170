"""The operator's console. It shows what the operator API returns, and decides nothing."""

from lameduck.web.console.app import Console

__all__ = ["Console"]
