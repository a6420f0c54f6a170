"""Templates, and how times, counts and JSON read in them."""

import json
import re
import time
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from starlette.responses import HTMLResponse

from lameduck.core.masks import printable
from lameduck.core.times import DAY, HOUR, MINUTE, SECOND, micros, show_span, show_time
from lameduck.core.verdict import Finding
from lameduck.operator.overview import StandingView
from lameduck.web.console.visit import link

_LONGEST_SHOWN = 200_000


def now() -> int:
    return time.time_ns() // 1000


def _relative(when: datetime) -> str:
    ahead = micros(when) - now()
    if abs(ahead) < SECOND:
        return "just now"
    # Seconds would make a page that refreshes itself flicker.
    unit = SECOND if abs(ahead) < 2 * MINUTE else MINUTE
    length = show_span(round(abs(ahead) / unit) * unit)
    return f"in {length}" if ahead > 0 else f"{length} ago"


def _roughly(length: int) -> str:
    unit = next((unit for unit in (DAY, HOUR, MINUTE, SECOND) if length >= unit), 1)
    return show_span(round(length / unit) * unit)


def _dated(when: datetime, clock: str = "%H:%M") -> str:
    when = when.astimezone(UTC)
    return f"{when.day} {when:%b %Y}, {when:{clock}} UTC"


def _sentence(message: str) -> str:
    """A message with its times as they are written elsewhere on the page."""

    def dated(found: re.Match[str]) -> str:
        try:
            return _dated(datetime.fromisoformat(found[0]))
        except ValueError:
            return found[0]

    return re.sub(r"\b20\d\d-\d\d-\d\dT[\d:.]{8,15}Z", dated, message)


def _quoting(message: str) -> Markup:
    """A message about a contract, which puts names between backticks."""
    parts = enumerate(re.split("`([^`]+)`", printable(message)))
    return Markup().join(Markup("<code>%s</code>") % part if n % 2 else part for n, part in parts)


def _after(reason: str, findings: Iterable[Finding]) -> str:
    """What a handoff's reason adds to the findings, which stand beside it."""
    for finding in findings:
        reason = reason.replace(finding.message, "")
    return reason.strip()


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _brief(value: object, longest: int = 80) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= longest else f"{text[: longest - 1]}…"


def _pretty(value: object) -> Markup:
    text = json.dumps(value, ensure_ascii=False, indent=2, default=str)
    if (rest := len(text) - _LONGEST_SHOWN) > 0:
        text = f"{text[:_LONGEST_SHOWN]}\n… and {rest:,} more characters. lameduck show has all."
    return Markup("\n").join(map(printable, text.split("\n")))


def _lifted_by(standings: Iterable[StandingView], action: str, name: str) -> list[StandingView]:
    """A wildcard's standings are lifted on its own page."""
    return [one for one in standings if one.capability == name and action in one.lifted_by]


def _finalize(value: object) -> object:
    """Escaping stops markup. This stops text that would reorder what stands around it."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_finalize,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals |= {"link": link, "is_past": lambda when: micros(when) <= now()}
_templates.filters |= {
    "relative": _relative,
    "dated": _dated,
    "iso": show_time,
    "span": show_span,
    "roughly": _roughly,
    "number": "{:,}".format,
    "counted": _counted,
    "sentence": _sentence,
    "quoting": _quoting,
    "after": _after,
    "lifted_by": _lifted_by,
    "words": lambda code: str(code).replace("_", " ").capitalize(),
    "brief": _brief,
    "pretty": _pretty,
    "verbatim": escape,
}


def render(template: str, values: Mapping[str, Any], status: int) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(f"{template}.html").render(values), status)
