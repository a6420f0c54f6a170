"""What descriptions say of an argument, less their layout."""

import re
from unicodedata import normalize

_ENTRY = re.compile(r"(?:[-*] |:param )?[`*]*([\w.-]+)[`*]*(?: \([^()]*\))?(?::| -(?= )) ?(.*)")
_DEFAULT = re.compile(r"\bdefault(?:s to\b|s? is\b| ?[:=]) ?((?:[^.,;()]|[.,](?=\S))+)", re.I)


def plain(text: str) -> str:
    """The words alone. Only the first letter loses its case, since MB is not Mb."""
    words = " ".join(normalize("NFC", text).split()).removesuffix(".")
    return words[:1].lower() + words[1:]


def entries(docstring: str) -> dict[str, str]:
    """The `name: what it is` lines of a tool's description, where docstrings put arguments."""
    found: dict[str, list[str]] = {}
    open_entries: list[tuple[int, list[str]]] = []
    for line in docstring.splitlines():
        text, indent = " ".join(line.split()), len(line) - len(line.lstrip())
        # Two levels are enough: a heading such as "Args:", and the entries under it.
        open_entries = [entry for entry in open_entries if text and entry[0] < indent][-2:]
        for _, lines in open_entries:
            lines.append(text)
        if entry := _ENTRY.fullmatch(text):
            open_entries.append((indent, found.setdefault(entry[1], [])))
            found[entry[1]].append(entry[2])
    return {name: text for name, lines in found.items() if (text := " ".join(lines).strip())}


def stated_default(descriptions: list[str]) -> str | None:
    """The default that only a description states, as in "Defaults to cents"."""
    match = _DEFAULT.search(" ".join(". ".join(descriptions).split()))
    return match[1].strip(" '\"`") if match else None
