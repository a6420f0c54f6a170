"""What Lameduck serves over HTTP."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lameduck.web.mounting import mount
else:

    def __getattr__(name: str) -> object:
        """Starlette is optional, so it is imported only for `mount`."""
        if name != "mount":
            raise AttributeError(f"module 'lameduck.web' has no attribute {name!r}")
        from lameduck.web.mounting import mount

        return mount


__all__ = ["mount"]
