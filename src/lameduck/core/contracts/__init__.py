"""What changed between two definitions of a tool, and whether one call is affected.

A definition is a plain dict, as an MCP server lists it. It is untrusted: nothing here raises on a
malformed one, follows a reference out of it, or does work without bound.
"""

from lameduck.core.contracts.change import SEVERITIES, Change, Severity
from lameduck.core.contracts.tools import compare, compare_call, digest, effect_of

__all__ = ["SEVERITIES", "Change", "Severity", "compare", "compare_call", "digest", "effect_of"]
