"""Whether a description that was rewritten says something else.

Only words are compared, so the rules lean towards yes: a word that takes another's place changes
the meaning unless the two are known to be alike, in whatever language.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from unicodedata import normalize

from lameduck.core.contracts.vocabulary import (
    ACTIONS,
    CONSEQUENCES,
    DIRECTIONS,
    FILLER,
    NEGATIONS,
    OPPOSITE_FILLER,
    READINGS,
    SAME,
    UNITS,
    stem,
)
from lameduck.core.patterns import regex

_LONGEST = 20_000
"""Characters. Any change to a longer description counts."""
_MOST_PAIRS = 10_000
_SENTENCE_END = regex(r"(?<!\be\.g)(?<!\bi\.e)[.;!?](?:\s+|$)|\n\s*\n|\n\s*[-*] ")
_TOKEN = regex(r"[A-Z]{2,10}-\d+|(?<![\w.])-?\d+(?:[.,]\d+)*|[^\W_]+|[<>≤≥]=?|[%$€£¥,]")
_NO_PROSE = regex(r"https?://\S+|[-=]>")
_NUMBER = regex(r"-?\d[\d.,]*|[<>≤≥]=?")
_LITERAL = r"""(?:'[^']{0,200}'|"[^"]{0,200}"|`[^`]{0,200}`|[\w./:@#+-]{1,200}(?=[,)]|\.?$))"""
_EXAMPLES = regex(
    rf"\b(?:e\.g\.?|for example|examples?|such as)[,:]? ?({_LITERAL}(?:,? (?:or )?{_LITERAL})*)",
    re.IGNORECASE,
)
_IN_UNIT = regex(r"\b[Ii]n (?!(?:the|an?|this|that|which|order|case|addition|its)\b)(\w+)")
_IF_OMITTED = regex(
    r"\b(?:if|when) (?:omitted|not (?:provided|specified|given|set)|unset)\b|\bdefault", re.I
)
_DATE = regex(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:[\d:.]+Z?)?|\b\d\d:\d\d[\d:]*|\bv?\d+\.\d+\.\d+")
_BOUND = regex(r"\b(?:default|max|min|limit|up to|at most|at least|between|range|from)", re.I)
_ANNOUNCED = regex(r"\b(?:now(?! deprecated)|no longer(?! maintained| recommended))\b", re.I)
_REJECTS = regex(r"(?:rejected|refused|fails|raises|throws|returns an error)\b", re.I)
_SAMPLE = regex(r": ['`]?\{")
_ADVICE = regex(r"Use (?:\S+ ){1,3}to ")
_NAMED = regex(r"(?<=['\"`])\w+|\b\w+_\w+|\b[a-z]+[A-Z]\w+")
_PLAIN_TEXT = frozenset({"markdown"})
"""Plain text is that already, so naming it changes nothing."""
_BITS_OR_BYTES = regex(r"[KMGT]i?b")


@dataclass(frozen=True)
class _Sentence:
    text: str
    terms: tuple[str, ...]
    """Its words in order, as stems, with filler and commas."""
    content: frozenset[str]
    units: frozenset[str]
    numbers: frozenset[str]
    examples: frozenset[str]
    """How its examples are formed."""

    @property
    def facts(self) -> frozenset[str]:
        return self.units | self.numbers | (self.content & DIRECTIONS)

    @property
    def negated(self) -> set[str]:
        """The words that follow a negation."""
        words = [term for term in self.terms if term in self.content]
        return {word for before, word in pairwise(words) if before in NEGATIONS}

    def names(self, arguments: Collection[str]) -> bool:
        return any(word in arguments for word in _NAMED.findall(self.text))


def differs(
    before: Iterable[str], after: Iterable[str], name: str, new_arguments: Collection[str]
) -> bool:
    """Whether a value that was chosen by the first descriptions may mean another thing now."""
    revision = _Revision(before, after)
    if revision.contradicts():
        return True
    said, says = revision.said | set(_terms(name)), revision.says
    for old, new in revision.pairs:
        lost, gained = old.content - says, new.content - said
        if (old.negated ^ new.negated) & old.content & new.content:
            return True
        if _SAMPLE.search(old.text) and _SAMPLE.search(new.text) and _label(old) != _label(new):
            continue
        if new.names(new_arguments) and not (lost | (old.facts ^ new.facts)) - _PLAIN_TEXT:
            continue
        if (lost and gained) or ((old.facts | new.facts) - _PLAIN_TEXT) - (
            revision.kept & revision.stated
        ):
            return True
        if (gained | lost) & CONSEQUENCES or _small_word_differs(old, new):
            return True
    for new in revision.added:
        gained, facts = new.content - said, new.facts - revision.stated - _PLAIN_TEXT
        if _IF_OMITTED.search(new.text) or _SAMPLE.search(new.text):  # Neither is this call.
            gained, facts = frozenset(), new.units - revision.stated - _PLAIN_TEXT
        elif new.names(new_arguments) or _ADVICE.match(new.text):
            gained, facts = frozenset(), facts - DIRECTIONS  # It tells of another way to call.
        replaces = gained and any(
            2 * len(old.content - says) >= len(old.content) > 0 for old in revision.dropped
        )
        if replaces or facts or gained & CONSEQUENCES:
            return True
    return False


def contradicts(before: Iterable[str], after: Iterable[str]) -> bool:
    """Whether a unit, number, direction or negation that was stated has given way to another."""
    return _Revision(before, after).contradicts()


def unit_differs(before: Iterable[str], after: Iterable[str]) -> bool:
    revision = _Revision(before, after)
    return revision.swaps(_units(revision.old), _units(revision.new))


def omission_differs(before: Iterable[str], after: Iterable[str]) -> bool:
    """Whether they say different things of a call that leaves the argument out."""
    old, new = (
        [text[found.start() :] for text in _split(side) if (found := _IF_OMITTED.search(text))]
        for side in (before, after)
    )
    was, now = (_content(_read(_IF_OMITTED.sub("", text)) for text in side) for side in (old, new))
    return bool(was - now and now - was) or bool(was and now and (was ^ now) & NEGATIONS)


def tool_differs(before: str, after: str) -> bool:
    """For a tool's own description, which may give today's date, and often gains advice."""
    revision = _Revision([_DATE.sub("", before)], [_DATE.sub("", after)])
    if revision.contradicts(any_number=False):
        return True
    announces = any(_ANNOUNCED.search(one.text) for one in revision.new)
    return announces and not _ANNOUNCED.search(before) and bool(revision.says - revision.said)


def says_more(before: str, after: str) -> bool:
    """Whether there is anything in the new text but the old one in other words."""
    revision = _Revision([_DATE.sub("", before)], [_DATE.sub("", after)])
    hidden = {letter for letter in after if not (letter.isprintable() or letter.isspace())}
    return revision.contradicts() or bool(revision.says - revision.said or hidden - set(before))


def plainly_acts(name: str, description: str) -> bool:
    """Whether a tool's name, or the first word of its description, says that it changes things."""
    words = {*_terms(name), *_terms(description[:100])[:1]}
    return bool(words & ACTIONS) and not words & READINGS


class _Revision:
    """The sentences of two texts, with each changed one beside the one that it came from."""

    def __init__(self, before: Iterable[str], after: Iterable[str]) -> None:
        before, after = list(before), list(after)
        self._too_long = sum(map(len, before + after)) > 2 * _LONGEST
        self._same = before == after
        self.old, self.new = (
            [] if self._too_long else list(map(_read, _split(side))) for side in (before, after)
        )
        self.said, self.says = _content(self.old), _content(self.new)
        self.stated, self.kept = (
            frozenset().union(*(one.facts for one in side)) for side in (self.old, self.new)
        )
        unchanged = set(self.old) & set(self.new)
        stale, fresh = ([x for x in side if x not in unchanged] for side in (self.old, self.new))
        if len(stale) * len(fresh) > _MOST_PAIRS:
            self._too_long, stale, fresh = True, [], []
        self.pairs: list[tuple[_Sentence, _Sentence]] = []
        self.added: list[_Sentence] = []
        for new in fresh:
            old = max(stale, key=lambda one: _likeness(one, new), default=None)
            if _REJECTS.match(new.text) and not any(_REJECTS.match(one.text) for one in stale):
                continue  # A server that turns a call away does no harm by it.
            if old and (_likeness(old, new) >= 0.5 or len(stale) == len(fresh) == 1):
                self.pairs.append((old, new))
            else:
                self.added.append(new)
        paired = {old for old, _ in self.pairs}
        self.dropped = [old for old in stale if old not in paired]

    def swaps(self, old: frozenset[str], new: frozenset[str]) -> bool:
        return bool(old - new and new - old) or (self._too_long and not self._same)

    def contradicts(self, any_number: bool = True) -> bool:
        if self.swaps(_units(self.old) & UNITS, _units(self.new) & UNITS):
            return True
        for old, new in self.pairs:
            directions = (old.content & DIRECTIONS, new.content & DIRECTIONS)
            if self.swaps(*directions) or self.swaps(old.units, new.units) or _reordered(old, new):
                return True
            counts = any_number or old.units or _BOUND.search(old.text)
            if counts and self.swaps(old.numbers, new.numbers):
                return True
            if (
                any_number
                and old.examples
                and new.examples
                and old.examples.isdisjoint(new.examples)
            ):
                return True
            changed = old.content ^ new.content
            if changed & UNITS and self.swaps(old.content, new.content) and len(changed) <= 4:
                return True
            turns = NEGATIONS | DIRECTIONS if any_number else NEGATIONS
            if changed & turns and len(changed) <= 2:
                return True
        return False


def _label(sample: _Sentence) -> str:
    """Samples under different labels show different things."""
    return sample.text.partition(":")[0]


def _likeness(old: _Sentence, new: _Sentence) -> float:
    shared = len(old.content & new.content)
    smaller = max(min(len(old.content), len(new.content)), 1)
    return shared / smaller + shared / max(len(old.content | new.content), 1) / 100


def _small_word_differs(old: _Sentence, new: _Sentence) -> bool:
    lost, gained = set(old.terms) - set(new.terms), set(new.terms) - set(old.terms)
    return any(lost & pair and gained & pair for pair in OPPOSITE_FILLER)


def _reordered(old: _Sentence, new: _Sentence) -> bool:
    """Whether words traded places. "The name of the label" and "the label name" did not."""
    shared = {w for w in old.content if old.terms.count(w) == new.terms.count(w) == 1}
    before, after = ([w for w in one.terms if w in shared] for one in (old, new))
    moved = [(a, b) for a, b in zip(before, after, strict=True) if a != b]
    for first, second in moved:
        if (second, first) in moved and _between(old, first, second) == _between(
            new, first, second
        ):
            return True
    origins = ({b for a, b in pairwise(_bare(one)) if a == "from"} for one in (old, new))
    was, now = origins
    return bool(was and now and was.isdisjoint(now) and was | now <= shared)


def _bare(sentence: _Sentence) -> list[str]:
    return [term for term in sentence.terms if term not in ("a", "an", "the")]


def _between(sentence: _Sentence, one: str, other: str) -> list[str]:
    terms = _bare(sentence)
    start, end = sorted((terms.index(one), terms.index(other)))
    return [term for term in terms[start + 1 : end] if term in FILLER or term == ","]


def _split(texts: Iterable[str]) -> list[str]:
    found = (part for text in texts for part in _SENTENCE_END.split(normalize("NFC", text)))
    return list(dict.fromkeys(" ".join(part.split()) for part in found if part.strip()))


@lru_cache(1024)
def _read(text: str) -> _Sentence:
    listed = (found[1] for found in _EXAMPLES.finditer(text))
    examples = frozenset(_form(one) for some in listed for one in re.findall(_LITERAL, some))
    examples -= {""}
    rest = _NO_PROSE.sub(" ", _EXAMPLES.sub("", text)).replace(" (s)", " (seconds)")
    terms = _terms(rest)
    content = frozenset(terms) - FILLER - {","}
    named = {term for word in _IN_UNIT.findall(rest) for term in _terms(word)[:1]}
    symbols = {term for term in content if term in "%$€£¥" or _BITS_OR_BYTES.fullmatch(term)}
    numbers = frozenset(term for term in content if _NUMBER.fullmatch(term))
    units = (content & UNITS) | symbols | (named & content)
    return _Sentence(text, terms, content, units, numbers, examples)


def _form(example: str) -> str:
    """500 is not formed like 5, 5m like 5s, or 2027-01-02 like 02/01/2027. A name has no form."""
    example = example.strip("'\"`.")
    return re.sub(r"\d", "9", example) if re.fullmatch(r"[\d\W]+(?:\w{0,3}|T.*)", example) else ""


def _terms(text: str) -> tuple[str, ...]:
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])|(?<=\d)(?=[a-z]{1,3}\b)", " ", text)
    text = re.sub(r"(?i)\b(file|user|time) (name|stamp|out)", r"\1\2", text)
    text = re.sub(r"(?i)\bup to\b", "max", re.sub(r"n['\u2019]t\b", " not", text))
    text = re.sub(
        r"(?i)\b(?:(zero)|one)(?=[- ](?:based|indexed))", lambda it: "0" if it[1] else "1", text
    )
    text = re.sub(r"(?i)\bnone\b|\[\]", " null ", text)
    words = _TOKEN.findall(text)
    stems = (
        word if _BITS_OR_BYTES.fullmatch(word) or word[-1].isdigit() else stem(word)
        for word in words
    )
    return tuple(SAME.get(one, one) for one in stems)


def _content(sentences: Iterable[_Sentence]) -> frozenset[str]:
    return frozenset().union(*(one.content for one in sentences))


def _units(sentences: Iterable[_Sentence]) -> frozenset[str]:
    return frozenset().union(*(one.units for one in sentences))
