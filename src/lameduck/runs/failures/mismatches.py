"""The digest of a step's arguments where they may hold secrets, and what to say if it differs."""

from collections.abc import Collection

from msgspec.structs import replace

from lameduck.core.codes import Code
from lameduck.core.secrets.names import Secrecy
from lameduck.core.secrets.values import strings
from lameduck.core.steps import State, Step
from lameduck.errors import Refused
from lameduck.runs.admission import Request
from lameduck.runs.session import Invocation, Session
from lameduck.store.values import arguments, codec, marks, objects, results


def with_secrets(key: str, session: Session, invocation: Invocation) -> Request:
    (tool, args, kwargs), salt, known = invocation, session.nonce, session.active.secrets
    named, reads, declared = tool.named(args, kwargs), tool.effect == "read", tool.declared
    for_undo = [parameter.name for parameter in tool.undo.parameters[1:]] if tool.undo else []
    written = arguments.search(named, declared, keep=for_undo)
    known.add(strings(written.secrets()))
    if declared.private:  # Its engine gives each try the same arguments.
        request = Request(key, tool.capability, tool.name, tool.effect, salt, None)
        request.is_same = lambda _: True
        return request
    compared = arguments.as_compared(written, named, declared)
    digest = compared.digest(salt, reads=reads, quotes_one=known.guessable_in(compared.compared))
    digest += objects.ending(compared, tool.bound, salt, declared, known)
    body = results.without_known(written.body, known, {n: named[n] for n in for_undo if n in named})
    stored = None if len(body) > codec.MAX_BYTES else body
    request = Request(key, tool.capability, tool.name, tool.effect, digest, stored)

    def is_same(old: Step) -> bool:
        if arguments.other_objects(old.digest, digest):
            return False
        if arguments.is_same_call(old.digest, salt, named, declared, reads=reads):
            return True
        if reads and _is_relied_on(session, old) and _is_renewed(old, digest, written):
            return True
        # A read that differs is made again, and its new answer could lead the run elsewhere.
        has_answer = old.effect == "read" and old.state == State.DONE
        if has_answer and (refused := other_key(session, old, request, declared.credentials)):
            raise refused
        return False

    # A copy, since a cycle would keep the arguments and their buffers until the next collection.
    return replace(request, is_same=is_same)


def _is_relied_on(session: Session, read: Step) -> bool:
    """An earlier entry went on to write after it, and its key has served no other call."""
    path = session.path
    is_only_use = read.attempt == 1 and read.key not in path.reached
    return read.state == State.DONE and read.seq < path.last_write and is_only_use


def _is_renewed(old: Step, digest: str, written: arguments.Written) -> bool:
    credentials = [
        name
        for name, found in written.found.items()
        if all(one.secrecy is Secrecy.CREDENTIAL for one in found)
    ]
    return arguments.differing(old.digest, digest, credentials) == []


def other_key(
    session: Session, old: Step, request: Request, ignored: Collection[str] = ()
) -> Refused | None:
    """If nothing here can show whether a call is the one that its key was used for."""
    names = arguments.locked(old.digest, request.digest, ignored)
    if names is None or (old.capability, old.tool) != (request.capability, request.tool):
        return None
    return Refused(
        Code.RESULT_UNAVAILABLE,
        f"Step {old.key!r} of run {session.id!r} was made before, and cannot be compared with this "
        f"call: {marks.other_key()}."
        + (f" If that key is gone, declare {_declaration(request, names)}" if names else ""),
    )


def refusal(session: Session, old: Step, request: Request) -> Refused:
    if refused := other_key(session, old, request):
        return refused
    other = "other arguments" if old.tool == request.tool else request.tool
    other = other if old.capability == request.capability else request.capability
    return Refused(
        Code.STEP_MISMATCH,
        f"Step {old.key!r} of run {session.id!r} already called {old.tool} on "
        f"{old.capability}, and now comes with {other}. Give a new call a new key."
        + _other_secrets(old, request),
    )


def _other_secrets(old: Step, request: Request) -> str:
    """How to go on, if only a secret or an object tells a call from its key's first."""
    same_tool = (old.capability, old.tool) == (request.capability, request.tool)
    if same_tool and (traits := arguments.other_objects(old.digest, request.digest)):
        holders = sorted({trait.partition(".")[0] for trait in traits})
        return (
            f" It has another {', '.join(traits)}. If that is the same thing, give it an id that "
            f"stays, or declare it: {_declaration(request, holders)}"
        )
    names = arguments.differing(old.digest, request.digest) if same_tool else None
    if not names:
        return ""
    return (
        f" Only a secret in {', '.join(names)} differs. If it just says who calls and was renewed, "
        f"declare it: {_declaration(request, names)}"
    )


def _declaration(request: Request, names: list[str]) -> str:
    return (
        f"@lameduck.tool({request.capability!r}, credentials={names!r}). "
        "Nothing of such an argument is compared."
    )
