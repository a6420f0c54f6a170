"""Puts the proxy into one entry. A ValueError says why an entry is left alone.

No value is rewritten: each keeps its place or moves as it was typed, so the client still fills in
its variables. `--wrapped` lists the keys that the entry had, which is all that `unwrap` needs.
"""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from lameduck.core.masks import masked, secrecy
from lameduck.core.mcp.answers import member
from lameduck.lock.editors.edits import Editor, quoted
from lameduck.lock.editors.entries import URL_KEYS, CommandLine, ServerEntry, command_line
from lameduck.lock.editors.proxy_line import ProxyLine, proxy_line
from lameduck.wire.login.token_file import TokenFile, proxy_name

URL_VARIABLE = "LAMEDUCK_URL"
BEARER_KEY = "bearer_token_env_var"
_HTTP = re.compile(r"(streamable[-_]?)?http|remote", re.IGNORECASE)
# Keys with which the client itself signs in, makes headers or chooses the transport.
_CLIENTS_OWN = re.compile(
    r"auth|helper|scopes|audience|account|^bearer_token$|^env_|transport", re.I
)
_ELSEWHERE = {
    "sandboxEnabled": "it runs in the client's sandbox, which would shut out the store",
    "dev": "the client debugs or watches its command",
    **dict.fromkeys(
        ("remote", "experimental_environment", "environment_id"), "it may run on another machine"
    ),
}


@dataclass(frozen=True)
class Wrapper:
    launcher: Sequence[str]
    """The proxy's command line, up to the options that differ between servers."""
    named: bool
    """The user picked the servers by name."""

    def __call__(self, entry: ServerEntry, editor: Editor) -> None:
        line = command_line(entry)
        if line and (proxy := proxy_line(line.words)):
            self._update(line, proxy, editor)
            return
        for key, why in _ELSEWHERE.items():
            if entry.fields.get(key) not in (None, False, "local"):
                raise ValueError(why)
        if line and entry.url_key:
            raise ValueError("it has both a command and a URL")
        if line:
            self._wrap_command(entry, line, editor)
        elif entry.url_key:
            self._wrap_url(entry, entry.url_key, editor)
        else:
            raise ValueError("it has neither a command nor a URL, as when an extension provides it")

    def _words(self, entry: ServerEntry, was: Sequence[str]) -> list[str]:
        return [*self.launcher, "--name", proxy_name(entry.name), "--wrapped", ",".join(was)]

    def _update(self, line: CommandLine, proxy: ProxyLine, editor: Editor) -> None:
        """Lameduck or its store may have moved since."""
        if not proxy.was or "--name" not in proxy.own:
            raise ValueError("it was wrapped by hand")
        before = proxy.own[: proxy.own.index("--name")]
        launcher = list(self.launcher)
        if before[-2:-1] == ["--lock"] and "--lock" not in launcher:
            launcher += before[-2:]  # Wrapping again must not free a pinned server.
        if before == launcher:
            return
        if line.program:
            editor.replace(line.program, quoted(launcher[:1]))
            editor.replace_first(line.arguments, len(before) - 1, quoted(launcher[1:]))
        else:
            editor.replace_first(line.arguments, len(before), quoted(launcher))

    def _wrap_command(self, entry: ServerEntry, line: CommandLine, editor: Editor) -> None:
        program = str(line.words[0])
        first, *more = program.split() or [""]
        is_path = bool(re.search(r"[/\\]", first))
        if more and (not is_path or os.path.isfile(first)):
            raise ValueError('its command is several words. Move all but the first to "args"')
        if entry.fields.get("type") not in (None, "stdio", "local"):
            raise ValueError("it has a command, but its type is not stdio")
        words = self._words(entry, ["command", "args"] if line.has_arguments else ["command"])
        if not is_path and (found := shutil.which(program)):
            words += ["--path", os.path.dirname(os.path.abspath(found))]
        if not line.program:
            editor.prepend(line.arguments, quoted([*words, "--"]))
            return
        items = f"{quoted([*words[1:], '--'])}, {editor.literal(line.program)}"
        if line.has_arguments:
            if not editor.literal(line.arguments).startswith("["):
                raise ValueError('its "args" is null. Remove it, or make it a list')
            editor.replace(line.program, quoted(words[:1]))
            editor.prepend(line.arguments, items)
        else:
            editor.insert_before(line.program, str(line.program[-1]), quoted(words[:1]))
            editor.rename(line.program, "args")
            editor.replace(line.program, f"[{items}]")

    def _wrap_url(self, entry: ServerEntry, url_key: str, editor: Editor) -> None:
        """The URL and the headers go into the proxy's environment, since they may hold secrets."""
        fields, where = entry.fields, entry.where
        holder = _holder(entry)
        headers = member(fields, holder) if holder and holder != "env" else {}
        self._check_url(entry, fields[url_key], headers)
        is_opencode = fields.get("type") == "remote"
        env_key, at_url = "environment" if is_opencode else "env", (*where, url_key)
        was, options = [url_key], ["--url-from", URL_VARIABLE]
        url = editor.literal(at_url)
        if holder:
            was.append(holder)
            editor.rename((*where, holder), env_key)
            if first := next(iter(fields[holder]), None):
                editor.insert_before((*where, holder, first), URL_VARIABLE, url)
            else:
                editor.prepend((*where, holder), editor.pair(URL_VARIABLE, url))
            for number, header in enumerate(headers, 1):
                editor.rename((*where, holder, header), f"LAMEDUCK_HEADER_{number}")
                options += ["--header-from", f"{header}=LAMEDUCK_HEADER_{number}"]
        else:
            editor.insert_before(at_url, env_key, f"{{{editor.pair(URL_VARIABLE, url)}}}")
        if BEARER_KEY in fields:  # Codex passes on only the variables that `env_vars` lists.
            editor.rename((*where, BEARER_KEY), "env_vars")
            editor.replace((*where, BEARER_KEY), f"[{editor.literal((*where, BEARER_KEY))}]")
            options += ["--bearer-from", fields[BEARER_KEY]]
        if "type" in fields:
            was.append(f"type={fields['type']}")
            editor.reword((*where, "type"), "local" if is_opencode else "stdio")
        words = self._words(entry, was) + options
        if not is_opencode:
            editor.insert_before(at_url, "command", quoted([words.pop(0)]))
        editor.rename(at_url, "command" if is_opencode else "args")
        editor.replace(at_url, f"[{quoted(words)}]")

    def _check_url(self, entry: ServerEntry, url: object, headers: dict[str, object]) -> None:
        fields = entry.fields
        if not isinstance(url, str) or not all(isinstance(v, str) for v in headers.values()):
            raise ValueError("its URL and its headers must be strings")
        if not all(str(text).strip().isprintable() for text in [url, *headers.values()]):
            raise ValueError("its URL or a header holds a line break or an invisible character")
        if not all(re.fullmatch(r"[\w-]+", name, re.ASCII) for name in headers):
            raise ValueError("one of its headers has a name that is not valid")
        if not re.fullmatch(r"[A-Za-z_]\w*", str(fields.get(BEARER_KEY, "_"))):
            raise ValueError(f"its {BEARER_KEY} is not the name of a variable")
        guessed_sse = "type" not in fields or fields["type"] == "remote"
        if fields.get("type") == "sse" or (guessed_sse and re.search(r"/sse/?(\?|$)", url)):
            raise ValueError("it uses the old HTTP+SSE transport. Give its Streamable HTTP URL")
        if not (
            _HTTP.fullmatch(str(fields.get("type", "http"))) and re.match(r"(?i)http|\$|\{", url)
        ):
            raise ValueError("it uses neither stdio nor Streamable HTTP")
        switched_on = [key for key, value in fields.items() if value is not False]
        if own := next(filter(_CLIENTS_OWN.search, switched_on), None):
            raise ValueError(f'the proxy cannot take over its "{own}"')
        if len(fields.keys() & {*URL_KEYS, "command", "args"}) > 1:
            raise ValueError("it has a second URL, or a command's keys, beside its URL")
        has_credential = BEARER_KEY in fields or any(map(secrecy, headers)) or masked(url) != url
        if not (has_credential or self.named or _is_local(url) or TokenFile(url).exists()):
            name = proxy_name(entry.name)
            raise ValueError(
                f"your client may sign in to it. Run `lameduck login {name}` and wrap again, or "
                f"`lameduck wrap --name {name}` if it needs no sign-in"
            )


def _holder(entry: ServerEntry) -> str | None:
    """The table that becomes the proxy's environment."""
    tables = [key for key in ("headers", "http_headers", "env") if key in entry.fields]
    if len(tables) > 1:
        raise ValueError(f'it has both "{tables[0]}" and "{tables[1]}". Remove the unused one')
    if tables and not isinstance(entry.fields[tables[0]], dict):
        raise ValueError(f'its "{tables[0]}" must hold names with their values')
    return tables[0] if tables else None


def _is_local(url: str) -> bool:
    try:
        return urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")
    except ValueError:
        return False
