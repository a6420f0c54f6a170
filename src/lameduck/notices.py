"""Signed notices of a downgrade: an authority's end, and the receiver's."""

from lameduck.api.notices.authority import Authority, send
from lameduck.api.notices.receiver import Receiver
from lameduck.core.notices import Rejected

__all__ = ["Authority", "Receiver", "Rejected", "send"]
