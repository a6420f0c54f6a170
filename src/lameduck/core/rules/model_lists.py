"""When models end, as published lists have it. Each date counts from its midnight in UTC."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime

from lameduck.core.times import micros

_SAMPLE = "sample_spec"
"""The entry in which LiteLLM's list describes its own fields."""


def ends_in_litellm(entries: object, provider: str | None = None) -> dict[str, int]:
    """By model id. With a ``provider`` (``azure``, ``bedrock``), only what is said of that one.

    Providers end the same model on different days. An entry of exactly a model's id speaks for it.
    Else it ends once every provider that lists it as ``provider/id`` has ended it.
    """
    if not isinstance(entries, Mapping):
        raise ValueError("it is not an object with one entry for each model")
    models = {
        name: entry
        for name, entry in entries.items()
        if name != _SAMPLE and isinstance(entry, Mapping)
    }
    if not any("litellm_provider" in one or "deprecation_date" in one for one in models.values()):
        raise ValueError("no entry has a litellm_provider or a deprecation_date")
    if provider:
        models = _of_provider(models, provider)
    dates = {name: _date(name, entry.get("deprecation_date")) for name, entry in models.items()}
    by_id: dict[str, list[int | None]] = {}
    for name, date in dates.items():
        if (bare := name.partition("/")[2]) and bare not in dates:
            by_id.setdefault(bare, []).append(date)
    ends = {bare: max(filter(None, found)) for bare, found in by_id.items() if all(found)}
    for name, date in dates.items():  # A program that calls through LiteLLM names the provider.
        routed = f"{models[name].get('litellm_provider')}/{name}"
        if date and "/" not in name and "litellm_provider" in models[name] and routed not in dates:
            ends[routed] = date
    return ends | {name: date for name, date in dates.items() if date}


def _of_provider(
    models: dict[str, Mapping[str, object]], provider: str
) -> dict[str, Mapping[str, object]]:
    names = {name: str(entry.get("litellm_provider")) for name, entry in models.items()}
    family = re.compile(rf"{re.escape(provider)}(?:[-_].*)?")  # bedrock has bedrock_converse too.
    chosen = {name: models[name] for name, its in names.items() if family.fullmatch(its)}
    if not chosen:
        raise ValueError(f"it has no model of the provider {provider!r}")
    return chosen


def _date(model: str, text: object) -> int | None:
    if text is None or text == "":
        return None
    try:
        day = datetime.fromisoformat(str(text).strip())
    except ValueError:
        raise ValueError(
            f"the deprecation_date of {model!r:.80} is {text!r:.40}. Write it as YYYY-MM-DD"
        ) from None
    return micros(day if day.tzinfo else day.replace(tzinfo=UTC))


def ends_in_anthropic_sdk(table: Mapping[str, str]) -> dict[str, int]:
    """Its dates read ``January 22nd, 2027``. One in another form is left out."""
    ends = {}
    for model, text in table.items():
        plain = re.sub(r"(?<=\d)(st|nd|rd|th)", "", text)
        try:
            day = datetime.strptime(plain, "%B %d, %Y").replace(tzinfo=UTC)
        except ValueError:
            continue
        ends[model] = micros(day)
    return ends
