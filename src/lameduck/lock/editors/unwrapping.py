"""Takes the proxy out of one entry, by the opposite of each edit in `wrapping.py`."""

from lameduck.core.mcp.answers import member
from lameduck.lock.editors.edits import Editor
from lameduck.lock.editors.entries import CommandLine, ServerEntry, command_line
from lameduck.lock.editors.proxy_line import ProxyLine, proxy_line
from lameduck.lock.editors.wrapping import BEARER_KEY, URL_VARIABLE


def unwrap(entry: ServerEntry, editor: Editor) -> None:
    line = command_line(entry)
    if not line or not (proxy := proxy_line(line.words)):
        return
    if not proxy.was:
        raise ValueError("it was wrapped by hand")
    if proxy.command:
        _unwrap_command(line, proxy, editor)
    else:
        _unwrap_url(entry, line, proxy, editor)


def _unwrap_command(line: CommandLine, proxy: ProxyLine, editor: Editor) -> None:
    if not line.program:
        editor.drop_first(line.arguments, len(proxy.own) + 1)
        return
    program = editor.literal((*line.arguments, len(proxy.own)))
    if "args" in proxy.was or len(proxy.command) > 1:
        editor.replace(line.program, program)
        editor.drop_first(line.arguments, len(proxy.own) + 1)
    else:
        editor.remove(line.program)
        editor.rename(line.arguments, str(line.program[-1]))
        editor.replace(line.arguments, program)


def _unwrap_url(entry: ServerEntry, line: CommandLine, proxy: ProxyLine, editor: Editor) -> None:
    env_key = "env" if line.program else "environment"
    at_env, env = (*entry.where, env_key), member(entry.fields, env_key)
    url_key, *others = proxy.was
    holder = next((key for key in others if key != "type"), None)
    pairs = (option.partition("=") for option in proxy.values("--header-from"))
    headers = {variable: header for header, _, variable in pairs}
    if holder != "env" and env.keys() != {URL_VARIABLE, *headers}:
        raise ValueError(f'its "{env_key}" has gained or lost a variable since it was wrapped')
    added = [line.program] if line.program else []
    editor.rename(line.arguments, url_key)
    editor.replace(line.arguments, editor.literal((*at_env, URL_VARIABLE)))
    if holder:
        editor.rename(at_env, holder)
        editor.remove((*at_env, URL_VARIABLE))
        for variable, header in headers.items():
            editor.rename((*at_env, variable), header)
    elif at_env in editor.layout.spots:
        added.append(at_env)
    else:  # A client that saves TOML has moved it under a heading.
        editor.remove_heading(at_env)
        added.append((*at_env, URL_VARIABLE))
    editor.remove(*added)
    if variable_name := proxy.value("--bearer-from"):
        at_list = (*entry.where, "env_vars")
        if entry.fields.get("env_vars") != [variable_name]:
            raise ValueError('its "env_vars" has changed since it was wrapped')
        editor.rename(at_list, BEARER_KEY)
        editor.replace(at_list, editor.literal((*at_list, 0)))
    if "type" in entry.fields:  # A client that saves its file may have added one.
        editor.reword((*entry.where, "type"), proxy.was.get("type", "http"))
