"""The `--listen` option of the commands that serve."""


def address(text: str) -> tuple[str, int]:
    host, _, port = text.strip().rpartition(":")
    if not port.isdecimal() or int(port) > 65535 or "/" in host:
        raise ValueError(f"--listen takes PORT or HOST:PORT, not {text!r}.")
    return host.strip("[]") or "127.0.0.1", int(port)
