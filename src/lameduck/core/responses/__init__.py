"""What an HTTP response says about the capability behind it."""

from lameduck.core.responses.read import read_response
from lameduck.core.responses.reading import Bucket, Kind, Reading, Scope
from lameduck.core.responses.rules import Rule
from lameduck.core.responses.standings import standing_of

__all__ = ["Bucket", "Kind", "Reading", "Rule", "Scope", "read_response", "standing_of"]
