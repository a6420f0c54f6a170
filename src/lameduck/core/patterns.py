"""Regular expressions that are compiled when first used, so that a program starts sooner."""

import re
from typing import Any, cast


class _Deferred:
    def __init__(self, pattern: str, flags: int) -> None:
        self.pattern, self._flags = pattern, flags

    def __getattr__(self, name: str) -> Any:
        """Runs once for each method, which is then found on the object itself."""
        found = getattr(re.compile(self.pattern, self._flags), name)
        setattr(self, name, found)
        return found


def regex(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """Call its own methods. The functions of `re` do not take it."""
    return cast(re.Pattern[str], _Deferred(pattern, flags))
