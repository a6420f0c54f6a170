"""A description as sentences, each with the words, units and numbers that it holds."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from unicodedata import normalize

from lameduck.core.contracts.vocabulary import (
    DIRECTIONS,
    EVERYDAY,
    FILLER,
    NEGATIONS,
    SAME,
    UNITS,
    stem,
)

_SENTENCE_END = re.compile(r"(?<!\be\.g)(?<!\bi\.e)[.;!?](?:\s+|$)|\n\s*\n|\n\s*[-*] ")
_TOKEN = re.compile(r"[A-Z]{2,10}-\d+|(?<![\w.])-?\d+(?:[.,]\d+)*|[^\W_]+|[<>≤≥]=?|[%$€£¥,/]")
MARKS = frozenset(",/")
_NO_PROSE = re.compile(r"https?://\S+|[-=]>")
_NUMBER = re.compile(r"-?\d[\d.,]*|[<>≤≥]=?")
_LITERAL = r"""(?:'[^']{0,200}'|"[^"]{0,200}"|`[^`]{0,200}`|[\w./:@#+-]{1,200}(?=[,)]|\.?$))"""
_EXAMPLES = re.compile(
    rf"\b(?:e\.g\.?|for example|examples?|such as)[,:]? ?({_LITERAL}(?:,? (?:or )?{_LITERAL})*)",
    re.IGNORECASE,
)
_TEMPLATE = re.compile(r"<\w{1,40}>(?:[^\s<>]{1,3}<\w{1,40}>){1,9}")
# A unit that no list knows is a plural or a name, as in "in lamports" and "in CHF".
_IN_UNIT = re.compile(r"\b[Ii]n (?!(?:this|its)\b)([A-Z]\w*|\w+s\b|\w+(?= units\b))")
_NAMED = re.compile(r"(?<=['\"`])\w+|\b\w+_\w+|\b[a-z]+[A-Z]\w+")
_BITS_OR_BYTES = re.compile(r"[KMGT]i?b")
_ACRONYM = re.compile(r"\b([A-Z]{2,4})s?\b")


@dataclass(frozen=True)
class Sentence:
    text: str
    terms: tuple[str, ...]
    """Its words in order, as stems, with filler, commas and slashes."""
    content: frozenset[str]
    units: frozenset[str]
    numbers: frozenset[str]
    examples: frozenset[str]
    """How its examples are formed."""

    @property
    def facts(self) -> frozenset[str]:
        return self.units | self.numbers | (self.content & DIRECTIONS) - EVERYDAY

    @property
    def negated(self) -> set[str]:
        """The words that follow a negation."""
        words = [term for term in self.terms if term in self.content or term == ","]
        return {word for before, word in pairwise(words) if before in NEGATIONS}

    def names(self, arguments: Collection[str]) -> bool:
        return any(word in arguments for word in _NAMED.findall(self.text))


def sentences_of(texts: Iterable[str]) -> list[str]:
    found = (part for text in texts for part in _SENTENCE_END.split(normalize("NFC", text)))
    return list(dict.fromkeys(" ".join(part.split()) for part in found if part.strip()))


@lru_cache(1024)
def read(text: str) -> Sentence:
    listed = (found[1] for found in _EXAMPLES.finditer(text))
    examples = frozenset(_form(one) for some in listed for one in re.findall(_LITERAL, some))
    examples = examples.union(_TEMPLATE.findall(text)) - {""}
    rest = _NO_PROSE.sub(" ", _EXAMPLES.sub("", text)).replace(" (s)", " (seconds)")
    terms = terms_of(rest)
    content = frozenset(terms) - FILLER - MARKS
    named = {term for word in _IN_UNIT.findall(rest) for term in terms_of(word)[:1]}
    symbols = {term for term in content if term in "%$€£¥" or _BITS_OR_BYTES.fullmatch(term)}
    numbers = frozenset(term for term in content if _NUMBER.fullmatch(term))
    units = (content & UNITS) | symbols | (named & content)
    return Sentence(text, terms, content, units, numbers, examples)


def _form(example: str) -> str:
    """500 is not formed like 5, 5m like 5s, or 2027-01-02 like 02/01/2027. A name has no form."""
    example = example.strip("'\"`.")
    return re.sub(r"\d", "9", example) if re.fullmatch(r"[\d\W]+(?:\w{0,3}|T.*)", example) else ""


def terms_of(text: str) -> tuple[str, ...]:
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])|(?<=\d)(?=[a-z]{1,3}\b)", " ", text)
    text = re.sub(r"(?i)\b(file|user|time) (name|stamp|out)", r"\1\2", text)
    text = re.sub(r"(?i)\bup to\b", "max", re.sub(r"n['\u2019]t\b", " not", text))
    text = re.sub(
        r"(?i)\b(?:(zero)|one)(?=[- ](?:based|indexed))", lambda it: "0" if it[1] else "1", text
    )
    text = re.sub(r"(?i)\btoken\b", "credential", text)  # Only "tokens" is a unit.
    text = re.sub(r"(?i)\bnot (?:already |yet )?exist\b", "missing", text)
    text = re.sub(r"`\w+`", lambda name: name[0].replace("_", ""), text)
    text = re.sub(r"(?i)\bnot (?:provided|specified|given|set)\b", "omitted", text)
    text = re.sub(r"(?i)\bnone\b|\[\]", " null ", text)
    words = _TOKEN.findall(text)
    stems = (
        word if _BITS_OR_BYTES.fullmatch(word) or word[-1].isdigit() else stem(word)
        for word in words
    )
    return tuple(SAME.get(one, one) for one in stems)


def spelled_out(texts: list[str], by: list[str]) -> list[str]:
    """With "MR" as "merge request", if only the other texts say so."""
    other, own = " ".join(by), " ".join(texts).lower()

    def spelled(acronym: re.Match[str]) -> str:
        if acronym[1] in other or stem(acronym[1]) in UNITS:
            return acronym[0]
        initials = r"\b" + "[ -]".join(f"{letter}[a-z]+" for letter in acronym[1])
        found = re.search(initials, other[:1000], re.IGNORECASE)
        return found[0] if found and found[0].lower() not in own else acronym[0]

    return [_ACRONYM.sub(spelled, text, count=10) for text in texts]
