"""Whether a description that was rewritten says something else.

Only words are compared, so the rules lean towards yes: a word that takes another's place changes
the meaning unless the two are known to be alike, in whatever language.
"""

import re
from collections.abc import Collection, Iterable
from difflib import SequenceMatcher
from itertools import pairwise, product

from lameduck.core.contracts.sentences import (
    MARKS,
    Sentence,
    read,
    sentences_of,
    spelled_out,
    terms_of,
)
from lameduck.core.contracts.vocabulary import (
    ACTIONS,
    AXES,
    CONSEQUENCES,
    DIMENSIONS,
    DIRECTIONS,
    EFFECTS,
    EVERYDAY,
    FILLER,
    HARMS,
    LIMITS,
    LOOKS,
    NEGATIONS,
    OPPOSITE_FILLER,
    READINGS,
    SAME,
    UNITS,
    stem,
)

_LONGEST = 20_000
"""Characters. Any change to a longer description counts."""
_MOST_PAIRS = 10_000
_IF_OMITTED = re.compile(
    r"\b(?:if|when) (?:omitted|absent|unset|not (?:provided|specified|given|set))\b|\bdefault"
    r"|\b(?:omit|leave (?:it |this )?(?:out|unset|empty|blank)) (?=(?:it |or .{0,80} )?to )",
    re.IGNORECASE,
)
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:[\d:.]+Z?)?|\b\d\d:\d\d[\d:]*|\bv?\d+\.\d+\.\d+")
_BOUND = re.compile(r"\b(?:default|max|min|limit|up to|at most|at least|between|range|from)", re.I)
_ANNOUNCED = re.compile(r"\b(?:now(?! deprecated)|no longer(?! maintained| recommended))\b", re.I)
_REJECTS = re.compile(r"(?:rejected|refused|fails|raises|throws|returns an error)\b", re.I)
_SAVES = re.compile(r"\b(?:path|file ?name|file)\b.{0,80} to (?:save|write)\b", re.I)
_SAMPLE = re.compile(r": ['`]?\{")
_OF_ANOTHER_CALL = re.compile(
    rf"{_IF_OMITTED.pattern}|\bomit|{_SAMPLE.pattern}|^required (?:when|if)\b|^when .* must\b",
    re.IGNORECASE,
)
_ASIDE = re.compile(r"\((?!in )[^()]{30,300}\)|\b(?:max\w*|up to|at most) \d+ \w+", re.I)
_TRUTH = frozenset(map(stem, ("true", "false")))
_QUALIFIERS = DIRECTIONS - EVERYDAY - LIMITS
_CEILING = re.compile(
    r"\b(?:max(?:imum)?(?: of)?|at most|up to):? (\d{1,9})(?![\d,.]*\d)(?: (?:characters|items))?"
    r"(?= ?(?:[),.;]|$))",
    re.IGNORECASE,
)
_MORE_THAN_LOOKING = frozenset(map(stem, ("and", "or", "make", "add", "send")))
_NAMES_A_TOOL = re.compile(r"(?:Call|See) (?:the )?`?\w+[-_]\w")
_ADVICE = re.compile(rf"Use (?:\S+ ){{1,3}}to |{_NAMES_A_TOOL.pattern}")
_PLAIN_TEXT = frozenset({"markdown"})
"""Plain text is that already, so naming it changes nothing."""


def differs(
    before: Iterable[str], after: Iterable[str], name: str, new_arguments: Collection[str]
) -> bool:
    """Whether a value that was chosen by the first descriptions may mean another thing now.

    ``name`` is the argument's. What it says was known all along.
    """
    revision = _Revision(before, after)
    if revision.contradicts():
        return True
    named = frozenset(terms_of(name))
    said, says = revision.said | named, revision.says | named
    stated = revision.stated | named | _PLAIN_TEXT
    for old, new in revision.pairs:
        lost, gained = old.content - says, new.content - said
        if _negation_differs(old, new):
            return True
        if _SAMPLE.search(old.text) and _SAMPLE.search(new.text) and _label(old) != _label(new):
            continue
        if _NAMES_A_TOOL.match(old.text) and _NAMES_A_TOOL.match(new.text):
            continue
        if new.names(new_arguments) and not (lost | (old.facts ^ new.facts)) - _PLAIN_TEXT:
            continue
        if _replaces(old, new, lost, gained) or _small_word_differs(old, new):
            return True
        # A number, a limit or an aside that was only left out makes it shorter, and no more.
        dropped_units = read(_ASIDE.sub("", old.text)).units - says - _PLAIN_TEXT
        if new.facts - stated or dropped_units or lost & (EFFECTS | _QUALIFIERS):
            return True
        if gained & CONSEQUENCES or (len(gained) <= 2 and gained & DIRECTIONS - _TRUTH):
            return True
    for new in revision.added:
        gained, facts = new.content - said, new.facts - stated
        if _OF_ANOTHER_CALL.search(new.text):
            gained, facts = frozenset(), new.units - stated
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
        [
            text[found.start() :]
            for text in sentences_of(side)
            if (found := _IF_OMITTED.search(text))
        ]
        for side in (before, after)
    )
    was, now = (_content(read(_IF_OMITTED.sub("", text)) for text in side) for side in (old, new))
    return bool(was - now and now - was) or bool(was and now and (was ^ now) & NEGATIONS)


def tool_differs(before: str, after: str) -> bool:
    """For a tool's own description, which may give today's date, and often gains advice."""
    revision = _Revision([_DATE.sub("", before)], [_DATE.sub("", after)])
    if revision.contradicts(any_number=False):
        return True
    if revision.old and (_content(revision.new[:1]) - revision.said) & HARMS:
        return True  # The first sentence says what it does.
    announces = any(_ANNOUNCED.search(one.text) for one in revision.new)
    return announces and not _ANNOUNCED.search(before) and bool(revision.says - revision.said)


def says_more(before: str, after: str) -> bool:
    """Whether there is anything in the new text but the old one in other words."""
    revision = _Revision([_DATE.sub("", before)], [_DATE.sub("", after)])
    hidden = {letter for letter in after if not (letter.isprintable() or letter.isspace())}
    return revision.contradicts() or bool(revision.says - revision.said or hidden - set(before))


def plainly_acts(name: str, description: str) -> bool:
    """Whether a tool's name, or the first word of its description, says that it changes things."""
    words = {*terms_of(name), *terms_of(description[:100])[:1]}
    return bool(words & ACTIONS) and not words & READINGS


def plainly_reads(name: str) -> bool:
    words = [stem(word) for word in re.findall("[A-Z]?[a-z]+", name)]
    does_more = {SAME.get(word, word) for word in words} & (ACTIONS | _MORE_THAN_LOOKING)
    return bool(LOOKS.intersection(words[:-1][:2])) and not does_more


def without_kept_limits(before: list[str], after: list[str], values: list[object]) -> list[str]:
    """The new descriptions, less any limit that is new in them and that the values keep."""
    sizes = [len(one) if isinstance(one, str | list) else one for one in values]

    def unless_kept(limit: re.Match[str]) -> str:
        kept = all(isinstance(size, int | float) and size <= int(limit[1]) for size in sizes)
        return "" if kept else limit[0]

    is_text = any(isinstance(one, str) and one[:1].isdigit() for one in values)
    if is_text or any(map(_CEILING.search, before)):  # Another limit may mean another scale.
        return after
    return [_CEILING.sub(unless_kept, text) for text in after]


def saves_a_file(description: str) -> bool:
    """Whether an argument is described as where the tool saves something."""
    return bool(_SAVES.search(description[:500]))


def acts_anew(before: str, after: str) -> bool:
    revision = _Revision([before], [after])
    return revision.contradicts() or bool(
        (revision.says - revision.said) & (ACTIONS | CONSEQUENCES)
    )


class _Revision:
    """The sentences of two texts, with each changed one beside the one that it came from."""

    def __init__(self, before: Iterable[str], after: Iterable[str]) -> None:
        before, after = list(before), list(after)
        self._too_long = sum(map(len, before + after)) > 2 * _LONGEST
        self._same = before == after
        if self._too_long:
            before, after = [], []
        self.old = list(map(read, sentences_of(spelled_out(before, by=after))))
        self.new = list(map(read, sentences_of(spelled_out(after, by=before))))
        self.said, self.says = _content(self.old), _content(self.new)
        self.stated = frozenset[str]().union(*(one.facts for one in self.old))
        unchanged = set(self.old) & set(self.new)
        stale, fresh = ([x for x in side if x not in unchanged] for side in (self.old, self.new))
        if len(stale) * len(fresh) > _MOST_PAIRS:
            self._too_long, stale, fresh = True, [], []
        if not any(_REJECTS.match(one.text) for one in stale):
            # A server that turns a call away does no harm by it.
            fresh = [new for new in fresh if not _REJECTS.match(new.text)]
        self.pairs: list[tuple[Sentence, Sentence]] = []
        only = len(stale) == len(fresh) == 1
        for old, new in sorted(product(stale, fresh), key=_likeness, reverse=True):
            if old in stale and new in fresh and (only or _is_related(old, new)):
                self.pairs.append((old, new))
                stale.remove(old)
                fresh.remove(new)
        self.dropped, self.added = stale, fresh

    def swaps(self, old: frozenset[str], new: frozenset[str]) -> bool:
        return bool(old - new and new - old) or (self._too_long and not self._same)

    def contradicts(self, any_number: bool = True) -> bool:
        if any(self.swaps(self.said & units, self.says & units) for units in DIMENSIONS):
            return True
        for old, new in self.pairs:
            # A long text often speaks of both ways, in sentences that are easily mispaired.
            is_slight = len(old.content ^ new.content) <= 4
            gone = old.content - (new.content if is_slight else self.says)
            if any(gone & axis and (new.content - old.content) & axis for axis in AXES):
                return True
            bounded = all(one.units or _BOUND.search(one.text) for one in (old, new))
            if (any_number or bounded) and self.swaps(old.numbers, new.numbers):
                return True
            examples = old.examples and new.examples and old.examples.isdisjoint(new.examples)
            if any_number and examples:
                return True
            if _is_close(old, new) and self._turned(old, new, any_number):
                return True
        return False

    def _turned(self, old: Sentence, new: Sentence, any_direction: bool) -> bool:
        """Signs that count only where little else was changed, since any rewrite has some."""
        if self.swaps(old.units, new.units) or _reordered(old, new):
            return True
        changed = old.content ^ new.content
        if changed & UNITS and self.swaps(old.content, new.content) and len(changed) <= 4:
            return True
        turning = changed & _QUALIFIERS | (new.content - old.content) & LIMITS
        turns = any_direction and bool(turning)
        negated = _negation_differs(old, new) or (bool(changed) and changed <= NEGATIONS)
        return len(changed) <= 2 and (turns or negated)


def _label(sample: Sentence) -> str:
    """Samples under different labels show different things."""
    return sample.text.partition(":")[0]


def _likeness(pair: tuple[Sentence, Sentence]) -> float:
    old, new = pair
    return len(old.content & new.content) / max(len(old.content | new.content), 1)


def _is_related(old: Sentence, new: Sentence) -> bool:
    """Whether half of the shorter one is in the longer."""
    return 2 * len(old.content & new.content) >= max(min(len(old.content), len(new.content)), 1)


def _is_close(old: Sentence, new: Sentence) -> bool:
    """Whether half of the longer one is in the shorter, or both are a few words."""
    longer = max(len(old.content), len(new.content))
    return 2 * len(old.content & new.content) >= longer or longer <= 4


def _replaces(old: Sentence, new: Sentence, lost: frozenset[str], gained: frozenset[str]) -> bool:
    """Whether a new word stands for an old one. One cut here and others added there do not."""
    if lost and gained and len(lost | gained) <= 3:
        return True
    before, after = ([term for term in one.terms if term in one.content] for one in (old, new))
    edits = SequenceMatcher(None, before, after).get_opcodes() if lost and gained else []
    return any(
        lost.intersection(before[start:end]) and gained.intersection(after[new_start:new_end])
        for _, start, end, new_start, new_end in edits
    )


def _negation_differs(old: Sentence, new: Sentence) -> bool:
    """Only of a word that both have: "a title, not an ID" is still a title."""
    return bool((old.negated ^ new.negated) & old.content & new.content)


def _small_word_differs(old: Sentence, new: Sentence) -> bool:
    lost, gained = set(old.terms) - set(new.terms), set(new.terms) - set(old.terms)
    return any(lost & pair and gained & pair for pair in OPPOSITE_FILLER)


def _reordered(old: Sentence, new: Sentence) -> bool:
    """Whether words traded places. "The name of the label" and "the label name" did not."""
    shared = {w for w in old.content if old.terms.count(w) == new.terms.count(w) == 1}
    before, after = ([w for w in one.terms if w in shared] for one in (old, new))
    moved = [(a, b) for a, b in zip(before, after, strict=True) if a != b]
    for first, second in moved:
        near = abs(before.index(first) - before.index(second)) <= 3
        if near and (second, first) in moved:
            was, now = (_between(one, first, second) for one in (old, new))
            if was == now and (was or old.content == new.content):
                return True
    origins = ({b for a, b in pairwise(_bare(one)) if a == "from"} for one in (old, new))
    source, target = origins
    return bool(source and target and source.isdisjoint(target) and source | target <= shared)


def _bare(sentence: Sentence) -> list[str]:
    return [term for term in sentence.terms if term not in ("a", "an", "the")]


def _between(sentence: Sentence, one: str, other: str) -> list[str]:
    terms = _bare(sentence)
    start, end = sorted((terms.index(one), terms.index(other)))
    return [term for term in terms[start + 1 : end] if term in FILLER or term in MARKS]


def _content(sentences: Iterable[Sentence]) -> frozenset[str]:
    return frozenset().union(*(one.content for one in sentences))


def _units(sentences: Iterable[Sentence]) -> frozenset[str]:
    return frozenset().union(*(one.units for one in sentences))
