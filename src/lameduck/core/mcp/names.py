"""What a tool's name and its arguments' names say that it does."""

from collections.abc import Mapping
from itertools import takewhile
from typing import Any

from lameduck.core.patterns import regex
from lameduck.core.secrets.names import Secrecy, secrecy

_WORD = regex(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_READS = regex(r"\b(?:get|read|list|search|find|fetch|view|show|download|retrieve|cat|head|tail)\b")
_MAKING = "create|new|insert|add|post|send|submit|place|book"
_MAKES = regex(rf"\b(?:{_MAKING})\b")
_CHANGES = regex(
    rf"\b(?:{_MAKING}|update|upsert|edit|write|set|save|put|patch|append|delete|remove|move|copy"
    r"|merge|push|upload|publish|reply|pay|charge|refund|transfer|transition|assign|close|cancel"
    r"|mark|replace|modify)\b"
)
_NO_NOUN = regex(r"\b(?:create|insert|add|send|delete|remove|replace|modify|and|or)\b")
_RUNS_THINGS = regex(
    r"\b(?:shell|bash|terminal|exec|eval|evaluate|pytest|logs"
    r"|(?:run|execute|start) ?(?:command|cmd|tests?|code|script|python|process|build))\b"
)
_CHANGES_THE_USER = regex(
    r"\b(?:(?:log|sign) ?(?:in|out|on|off|up)|(?:re|o)?auth(?:enticate|orize)?|impersonate"
    r"|(?:switch|select|set|change|use|assume) (?:current |active )?"
    r"(?:user|account|tenant|org|organization|workspace|role)$)\b"
    r"(?! (?:status|check|test|info|history))"
)
_A_COMMAND = regex(r"(?:\w{1,20}_)?(?:commands?|cmd|script)|args|argv")
_A_FILE = regex(r"\b(?:read (?:\w+ )?files?|file contents?|blob|clipboard)\b")
_NO_FILE = regex(r"\b(?:api|request|graph|endpoint|list|search|find|info|metadata|tree)\b")
_A_PATH = frozenset({"path", "file", "file_path", "filePath", "filepath", "filename"})
_PREPOSITIONS = frozenset({"to", "in", "on", "for", "from", "with", "by", "and", "or"})


def words_of(tool: Mapping[str, Any]) -> str:
    """``createIssue`` and ``create-issue`` are both ``create issue``."""
    return " ".join(_WORD.findall(str(tool.get("name", ""))[:200])).lower()


def runs_things(name: str) -> bool:
    return bool(_RUNS_THINGS.search(name))


def passes_on(name: str, arguments: Mapping[str, Any]) -> bool:
    """Whether its answer is what a command printed."""
    return runs_things(name) or any(_A_COMMAND.fullmatch(str(argument)) for argument in arguments)


def changes_things(name: str) -> bool:
    """``get post`` does not, and ``list create`` and ``get or post`` do."""
    change = _CHANGES.search(name)
    return bool(change and (_NO_NOUN.search(name) or not _READS.search(name, 0, change.start())))


def only_reads(name: str) -> bool:
    return bool(_READS.search(name)) and not changes_things(name)


def may_change_the_user(name: str, arguments: Mapping[str, Any]) -> bool:
    """Whether a call signs in or out, by its tool's name or by a password that it only shows."""
    shows_a_password = any(secrecy(argument) is Secrecy.SECRET for argument in arguments)
    signs_in = _CHANGES_THE_USER.search(name) or (shows_a_password and not changes_things(name))
    return bool(signs_in) and not only_reads(name)


def gives_a_file(name: str, arguments: Mapping[str, Any]) -> bool:
    """Whether the result of a tool that reads is whatever a file holds."""
    by_path = not (_A_PATH.isdisjoint(arguments) or _NO_FILE.search(name))
    return by_path or bool(_A_FILE.search(name))


def thing_made(name: str) -> str | None:
    """``issue`` for ``jira create issue`` or ``issues create``, if it makes one."""
    verb = _MAKES.search(name)
    if verb is None or not changes_things(name):
        return None
    after = list(takewhile(lambda word: word not in _PREPOSITIONS, name[verb.end() :].split()))
    words = after or name[: verb.start()].split()
    return words[-1].removesuffix("s") if words else None
