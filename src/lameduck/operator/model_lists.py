"""Getting a published list of models: from a file, a URL or the Anthropic SDK."""

import json
from importlib import import_module
from pathlib import Path

from lameduck.api.fetch import check_url, fetch
from lameduck.capabilities.model_ends import ANTHROPIC, ANTHROPICS_TABLE, LIST
from lameduck.core.masks import scrubbed
from lameduck.core.rules.model_lists import ends_in_anthropic_sdk, ends_in_litellm

LARGEST_LIST = 64 * 2**20
_PATIENCE = 60.0


def read(place: str, provider: str | None) -> tuple[str, dict[str, int]]:
    """The list's source, and each model's end."""
    if place == "anthropic":
        try:
            table = import_module(ANTHROPICS_TABLE).DEPRECATED_MODELS
        except (ImportError, AttributeError):
            raise ValueError("The Anthropic SDK is not installed beside Lameduck.") from None
        return ANTHROPIC, ends_in_anthropic_sdk(table)
    name = scrubbed(place)
    body = _download(place) if "://" in place else _load(Path(place).expanduser())
    try:
        if len(body) > LARGEST_LIST:
            raise ValueError(f"it is larger than {LARGEST_LIST // 2**20} MiB")
        return LIST, ends_in_litellm(json.loads(body), provider)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{name} is not a model list in LiteLLM's format: {error}.") from None


def _load(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(LARGEST_LIST + 1)
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror}.") from None


def _download(url: str) -> bytes:
    try:
        answer = fetch(check_url(url), {}, largest=LARGEST_LIST + 1, timeout=_PATIENCE)
    except ConnectionError as error:
        raise ValueError(f"The model list cannot be had. {error}.") from None
    if answer.status != 200:
        moved = " Name the URL that it leads to." * (300 <= answer.status < 400)
        raise ValueError(f"The model list's URL answered HTTP {answer.status}.{moved}")
    return answer.body
