"""A conversation is known by its prompt and by the history that it follows on from.

Instructions, tools and models play no part, so a redeploy may change them.
"""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from typing import Literal, NamedTuple

from lameduck.runs.agents.conversations import AskedCall
from lameduck.store.values import marks

_MOST_IN_A_PROMPT = 20


class Said(NamedTuple):
    """One message of a framework's, as text."""

    by: Literal["user", "model", "other"]
    text: str
    asked: Sequence[AskedCall] = ()


def by_model(text: str, asking: Iterable[AskedCall]) -> Said:
    """Its calls' arguments may hold secrets, so they count by a digest."""
    asked = list(asking)
    calls = [f"[calls {one.name} #{digest(repr(one.arguments))[:8]}]" for one in asked]
    return Said("model", " ".join([text, *calls]).strip(), asked)


class Opening(NamedTuple):
    """In memory its digests are always keyed, and in the store only if they must be."""

    scope: str
    history: str
    prompt: str

    def keyed(self) -> "Opening":
        return Opening(self.scope, marks.keyed(self.history), marks.keyed(self.prompt))


def unkeyed(said: Sequence[Said], scope: str) -> Opening:
    start = start_of_prompt(said)
    answers = [one.text for one in said[:start] if one.by == "model"]
    # A prompt stands twice in a history that was saved before the first answer came.
    prompt = dict.fromkeys(one.text for one in said[start:] if one.by == "user")
    return Opening(scope, digest(str(len(answers)), *answers[-1:]), digest(*prompt))


def along(said: Sequence[Said], scope: str) -> Iterator[tuple[int, Opening]]:
    """For each of the user's messages, its place and the opening of the history up to there."""
    answers, history, prompt, texts = 0, digest("0"), sha256(), set[str]()
    for place, one in enumerate(said):
        if one.by == "model":
            answers += 1
            history, prompt, texts = digest(str(answers), one.text), sha256(), set()
        elif one.by == "user":
            if one.text not in texts:
                prompt.update(b"\0" * bool(texts) + one.text.encode(errors="replace"))
                texts.add(one.text)
            yield place, Opening(scope, history, prompt.hexdigest()[:32]).keyed()


def endings(said: Sequence[Said]) -> set[str]:
    """The digests that a prompt may have, since one that got no answer may stand before it."""
    start = start_of_prompt(said)
    starts = {start, *range(start, len(said))[-_MOST_IN_A_PROMPT:]}
    return {marks.keyed(unkeyed(said[n:], "").prompt) for n in starts}


def start_of_prompt(said: Sequence[Said]) -> int:
    return next((n + 1 for n in reversed(range(len(said))) if said[n].by == "model"), 0)


def digest(*texts: str) -> str:
    return sha256("\0".join(texts).encode(errors="replace")).hexdigest()[:32]
