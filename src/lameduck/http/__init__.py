"""Guards HTTP clients, and reads what services say about their own future."""

from lameduck.core.responses import Kind, Reading, Rule, Scope, read_response

__all__ = ["Kind", "Reading", "Rule", "Scope", "read_response"]
