"""The digest of a step's arguments where they may hold secrets, and what to say if it differs."""

from lameduck.core.codes import Code
from lameduck.core.secrets.values import strings
from lameduck.core.steps import Step
from lameduck.errors import Refused
from lameduck.runs.admission import Request
from lameduck.runs.session import Invocation, Session
from lameduck.store.values import arguments, codec, results


def with_secrets(key: str, session: Session, invocation: Invocation) -> Request:
    (tool, args, kwargs), salt, known = invocation, session.nonce, session.active.secrets
    named, reads, declared = tool.named(args, kwargs), tool.effect == "read", tool.declared
    for_undo = [parameter.name for parameter in tool.undo.parameters[1:]] if tool.undo else []
    written = arguments.search(named, declared, keep=for_undo)
    digest = written.digest(salt, reads=reads)
    known.add(strings([one for found in written.found.values() for one in found]))
    body = results.without_known(written.body, known, {n: named[n] for n in for_undo if n in named})
    stored = None if declared.private or len(body) > codec.MAX_BYTES else body
    request = Request(key, tool.capability, tool.name, tool.effect, digest, stored)
    request.is_same = lambda old: arguments.is_same_call(old, salt, named, declared, reads=reads)
    return request


def refusal(session: Session, old: Step, request: Request) -> Refused:
    other = "other arguments" if old.tool == request.tool else request.tool
    other = other if old.capability == request.capability else request.capability
    return Refused(
        Code.STEP_MISMATCH,
        f"Step {old.key!r} of run {session.id!r} already called {old.tool} on "
        f"{old.capability}, and now comes with {other}. Give a new call a new key."
        + _other_secrets(old, request),
    )


def _other_secrets(old: Step, request: Request) -> str:
    """How to go on, if only a secret tells a call from the one that its key was used for."""
    same_tool = (old.capability, old.tool) == (request.capability, request.tool)
    names = arguments.differing(old.digest, request.digest) if same_tool else None
    if not names:
        return ""
    return (
        f" Only a secret in {', '.join(names)} differs. If it just says who calls and was renewed, "
        f"declare it: @lameduck.tool({request.capability!r}, credentials={names!r}). "
        "Nothing of such an argument is compared."
    )
