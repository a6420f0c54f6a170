"""What descriptions say of an argument, less their layout."""

import re
from collections.abc import Collection
from unicodedata import normalize

_ENTRY = re.compile(r"(?:[-*] |:param )?[`*]*([\w.-]+)[`*]*(?: \([^()]*\))?(?::| -(?= )) ?(.*)")
_DEFAULT = re.compile(r"\bdefault(?:s to\b|s? is\b| ?[:=]) ?((?:[^.,;()]|[.,](?=\S))+)", re.I)
_QUOTED = re.compile(r"'[^']{0,500}'|\"[^\"]{0,500}\"|`[^`]{0,500}`")
_SET = re.compile(
    r"fields|propert|attributes|includ|exclud|expand|ignor|labels|tags|scopes|types|states"
    r"|statuses|categories|extensions|permissions|\bset of",
    re.IGNORECASE,
)
_ORDER = re.compile(
    r"sort|(?<!any )order|rank|priorit|preced|prefer|fallback|first|sequence|position|column|group",
    re.IGNORECASE,
)
_READ_OF_NOTICE = 5000
# A label that stands alone, unlike the word in "Deprecated packages are listed".
_NOTICE = re.compile(
    r"(?:(?:^|[.!:] |\n)[^\w\n]{0,8}|\[)(?:deprecated|obsolete)"
    r"(?=[*_]{0,2} ?(?:[:.,;!\])(\u2013\u2014-]|$|\n)| (?:in favou?r|since|as of|use)\b)"
    r"|\(deprecated[^)]{0,200}\)\.?\s*$|@deprecated\b",
    re.IGNORECASE,
)
_INSTEAD = re.compile(
    r"\b(?:use|call|prefer|see|(?:switch|migrate|renamed) to|in favou?r of|(?:replaced|superseded)"
    r" (?:by|with))(?: the)?(?: new)?(?: tool)? ([`'\"]?)\*{0,2}(\w(?:[\w.-]{0,126}\w)?)",
    re.IGNORECASE,
)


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


def apart_from(docstring: str, names: Collection[str]) -> str:
    """A tool's description without the entries for these arguments."""
    kept: list[str] = []
    entry_at: int | None = None
    for line in docstring.splitlines():
        text, indent = " ".join(line.split()), len(line) - len(line.lstrip())
        if text and entry_at is not None and indent > entry_at:
            continue
        entry = _ENTRY.fullmatch(text)
        entry_at = indent if entry and entry[1] in names else None
        kept.append(line if entry_at is None else "")
    return "\n".join(kept)


def is_same_set(before: object, after: object, about: str) -> bool:
    """Whether two defaults name the same members in an order that, by ``about``, says nothing."""
    if isinstance(before, str) and isinstance(after, str):
        before, after = (re.split(r"[,;|\s]+", text.strip()) for text in (before, after))
    if not (isinstance(before, list) and isinstance(after, list)):
        return False
    if not all(isinstance(one, str) and one[:1].isalpha() for one in before + after):
        return False
    about = _QUOTED.sub("", about).replace("_", " ")
    return sorted(before) == sorted(after) and bool(_SET.search(about)) and not _ORDER.search(about)


def deprecation(description: str, own: str, tools: Collection[str]) -> tuple[bool, str | None]:
    """Whether a description calls its tool deprecated, and the tool that it names instead."""
    text = description[:_READ_OF_NOTICE]
    subjects = rf"(?:this(?: tool| function| endpoint| command| method)?|`?{re.escape(own)}`?)"
    sentence = rf"\b{subjects} (?:is|has been) (?:now )?(?:deprecated|obsolete|superseded)\b"
    notice = _NOTICE.search(text) or re.search(sentence, text, re.IGNORECASE)
    if notice is None:
        return False, None
    for _, name in _INSTEAD.findall(text):
        if name != own and name in tools:
            return True, name
    for quote, name in _INSTEAD.findall(text[notice.start() :]):
        if name != own and (quote or "_" in name):
            return True, name
    return True, None
