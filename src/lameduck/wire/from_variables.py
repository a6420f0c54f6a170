"""A remote server whose URL and headers are in variables, and so on no command line."""

from collections.abc import Mapping, Sequence


def variable(name: str, env: Mapping[str, str]) -> str:
    if name not in env or not env[name].strip().isprintable():
        raise ValueError(f"Set the environment variable {name}, to one line of text.")
    return env[name].strip()


def headers_from(
    pairs: Sequence[str], bearer: str | None, env: Mapping[str, str]
) -> dict[str, str]:
    """Each pair is ``Header=VARIABLE``."""
    headers = {"Authorization": f"Bearer {variable(bearer, env)}"} if bearer else {}
    for header, equals, name in (pair.partition("=") for pair in pairs):
        if not (header and equals):
            raise ValueError("--header-from takes Header=VARIABLE.")
        headers[header] = variable(name, env)
    return headers
