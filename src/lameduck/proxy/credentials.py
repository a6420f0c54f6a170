"""Whose account a proxy reaches its server with, by its command, headers and environment."""

import os
import re
from collections.abc import Mapping, Sequence

from lameduck.core.mcp.answers import Json
from lameduck.core.secrets.names import Secrecy
from lameduck.core.secrets.shapes import Shape, is_guessable, shape_of
from lameduck.core.secrets.values import MASK, Found, hide, strings
from lameduck.proxy.caller_signs import NAMES_SOMEONE, OF_ONE_REQUEST, subject
from lameduck.runs.proxied.caller_names import Launch, digest
from lameduck.wire.eras import client_of
from lameduck.wire.upstream import Address, Command

_AMBIENT = re.compile(
    r"(?:AWS|AZURE|ARM|GOOGLE|GCP|CLOUDSDK|GITHUB|GH|GITLAB|CI|ACTIONS|RUNNER|BUILDKITE|CIRCLE"
    r"|CODESPACES?|GITPOD|KUBERNETES|DOCKER|VAULT|OP|BW|NPM|NODE|UV|PIP|PYPI|TWINE|CARGO|HF|CONDA"
    r"|VIRTUAL|ANTHROPIC|CLAUDE|OPENAI|CODEX|GEMINI|JUPYTER|JUPYTERHUB|SSH|GPG|GIT|COPILOT|CODER"
    r"|JENKINS|HUDSON|TEAMCITY|BUILD|SYSTEM|VERCEL|IDENTITY|MSI)_.*"
)
"""Of clouds, CI and other tools. Many change with each launch, and few servers read them."""
_OF_A_TERMINAL = re.compile(
    r"(?:CLAUDE_CODE|OPENCODE|CURSOR|VSCODE|ZED|JETBRAINS|INTELLIJ|WINDSURF|JPY|SUDO|XDG|DBUS|GNOME"
    r"|KDE|WT|ITERM2?|TERM|KITTY|WEZTERM|WARP|CMUX|STARSHIP|ATUIN|MCFLY|DIRENV|PYTEST|OTEL"
    r"|HOMEBREW)_.*"
)
_OF_THE_PROCESS = re.compile(
    r"LAMEDUCK_.*|_.*|\w+_PROXY|.*CSRF.*"
    r"|USER(?:NAME|PROFILE|DOMAIN\w*)?|ALLUSERSPROFILE|MAIL|(?:OLD)?PWD"
)
_EDITORS = re.compile(
    r"(?i)(?:claude-(?:code|ai|desktop)|local-agent-mode|cursor|visual.studio|codex-mcp-client"
    r"|gemini-cli|opencode|zed|windsurf|cline|roo.code|continue|github.copilot|kiro|goose)\b"
)
_MOST_CHOSEN = 20
"""An environment with no more variables was put together for the server, as the SDKs do it."""
_GENERIC = re.compile(
    r"(?:(?:API|APP|AUTH|ACCESS|BEARER|CLIENT|DATABASE|DB|ID|KEY|MCP|PASSWORD|PERSONAL|SECRET"
    r"|SERVER|TENANT|TOKEN|URI|URL|USER)(?:_|$))+"
)
"""Words that name no service."""
_LAUNCHERS = ("NODE", "NPM", "DOCKER", "PYTHON", "BUN", "DENO", "PIP", "YARN", "PNPM", "RUN")
_PARTS = re.compile(r"[^/=?&\s]+")
_WORDS = re.compile(r"[A-Z\d]+")
_VARIABLES = re.compile(r"[A-Z][A-Z\d]*_[A-Z\d_]+")
_A_SERVER = re.compile("mcp|server")
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh")
_MOST_OF_A_SCRIPT = 2**20


def launch_of(
    name: str,
    words: Sequence[str],
    target: Command | Address,
    environment: Mapping[str, str],
    account: str | None = None,
) -> Launch:
    """``words`` are the server and its headers as typed. An ``account`` stands for the secrets."""
    found: list[Found] = []
    masked = [_without_tokens(word, found) for word in hide(list(words), found)]
    if account is not None:
        return Launch(words, masked, subjects=[account], account=digest(account))
    unsure: dict[str, str] = {}
    untyped: list[str] = []
    if isinstance(target, Address):
        sent = target.headers.items()
        sure = {key: value for key, value in sent if not OF_ONE_REQUEST.search(key.lower())}
        # What is kept out of the command line may be a secret, whatever its name.
        typed = "\n".join(words)
        untyped = [value for value in sure.values() if value not in typed]
    else:
        sure, unsure = _variables(name, masked, environment)
    given = [*strings(found), *sure.values()]
    lasting = {subject(one) or one for one in (*given, *unsure.values())}
    hide({**sure, **unsure}, found)
    return Launch(
        words,
        masked,
        subjects=sorted({subject(one) for one in given} - {""}),
        account=digest(*sorted(lasting)),
        is_guessable=any(one.is_guessable for one in found) or any(map(is_guessable, untyped)),
    )


def is_editor(greeting: Json, environment: Mapping[str, str]) -> bool:
    """A program may start a proxy for each of its users, also through the Claude Agent SDK."""
    is_driven = environment.get("CLAUDE_CODE_ENTRYPOINT", "").startswith("sdk")
    return bool(_EDITORS.match(str(client_of(greeting).get("name")))) and not is_driven


def _without_tokens(word: str, found: list[Found]) -> str:
    """A token may stand with no name, or in a URL's path. Taking an id for one makes relatives."""

    def masked(part: re.Match[str]) -> str:
        if shape_of(part[0]) < Shape.HEX or is_guessable(part[0]):
            return part[0]
        found.append(Found(part[0], Secrecy.UNCLEAR))
        return MASK

    is_path = "/" in word and "://" not in word
    return word if is_path else _PARTS.sub(masked, word)


def _variables(
    name: str, command: Sequence[str], environment: Mapping[str, str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Of those that may say who calls: the ones that are the server's, and the ones that may be."""
    values = {key.upper(): value for key, value in environment.items() if value}
    keys = {key for key in values if not _OF_THE_PROCESS.fullmatch(key)}
    secrets = {key for key in keys if _is_secret(key, values[key])}
    headers = {key: key.lower().replace("_", "-") for key in keys}
    people = {key for key in keys if NAMES_SOMEONE.search(headers[key])}
    people -= {key for key in people if OF_ONE_REQUEST.search(headers[key])}
    places = {key for key in keys if key.endswith(("_URL", "_HOST", "_DOMAIN"))}

    named = _named_after(keys, name, command).union(_VARIABLES.findall(" ".join(command)))
    generic = {key for key in keys if _GENERIC.fullmatch(key)}
    own = (secrets | people | places) & (named | _read_by_scripts(command))
    others = (secrets | people | places) & generic
    if not secrets & named:
        others |= secrets | {key for key in people if not os.path.isabs(values[key])}
    others = {key for key in others if not _OF_A_TERMINAL.fullmatch(key)}
    if len(values) > _MOST_CHOSEN:
        others = {key for key in others if not _AMBIENT.fullmatch(key)}
    return {key: values[key] for key in own}, {key: values[key] for key in others - own}


def _named_after(keys: set[str], name: str, command: Sequence[str]) -> set[str]:
    """``GITLAB_TOKEN`` is named after ``server-gitlab``, and ``AWS_PROFILE`` after ``awslabs``."""
    parts = [name, *map(os.path.basename, command)]
    parts += [part for word in command for part in word.split("/") if _A_SERVER.search(part)]
    words = set(_WORDS.findall(" ".join(parts).upper()))
    firsts = {key: key.partition("_")[0] for key in keys}
    return {
        key
        for key, first in firsts.items()
        if len(first) > 2 and first not in _LAUNCHERS and not _GENERIC.fullmatch(first)
        if any(word.startswith(first) for word in words)
    }


def _is_secret(key: str, value: str) -> bool:
    found: list[Found] = []
    hide({key: value}, found, with_likely=False)
    return bool(found)


def _read_by_scripts(command: Sequence[str]) -> set[str]:
    names: set[str] = set()
    for path in command:
        if path.endswith(_SCRIPTS) and os.path.isfile(path) and os.access(path, os.R_OK):
            with open(path, encoding="latin-1") as script:
                names.update(_VARIABLES.findall(script.read(_MOST_OF_A_SCRIPT)))
    return names
