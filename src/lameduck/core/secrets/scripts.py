"""Passwords in scripts and statements, where no ``name=value`` marks them."""

from typing import NamedTuple


class Usage(NamedTuple):
    pattern: str
    """Its first group is the secret."""
    starts: tuple[str, ...]
    """What a match begins with, in lower case."""
    sign: str
    """What it leaves in JSON, as `signs` reads that. A space may also be a list's comma."""


HINTS = ("sudo", "kinit", ".login(", "ldap")
"""For the usages that have none of the other hints."""

_WORD = r"""("[^"$\n]{1,500}"|'[^'\n]{1,500}'|[^\s|$"']{1,500}+)"""
_LITERAL = r"""["']([^"'\n]{1,500})["']"""
_SAME_COMMAND = r"[^|;&\n]{0,200}?"
_READS_ONE = r"(?:(?:ch|smb)?passwd|kinit|sudo (?:-\w{1,9} ){0,3}-[a-zA-Z]{0,3}S)(?![\w+/])"
_TAKES_ONE = r"--password-stdin|--with-token|--passphrase-fd|secrets? (?:put|create|set)"
_READER_SIGN = f"(?:passwd|kinit)[^a-z0-9+/]|sudo -|{_TAKES_ONE}"
"""Base64 has any few letters by chance."""
_NAMES = ("password", "api_key", "apikey", "secret", "secret_key", "access_token")
_NAME = f"(?:{'|'.join(_NAMES)})"
_LOOKS_CHOSEN = r"(?=\S{0,99}[a-z])(?=\S{0,99}[A-Z!@#])(?=\S{0,99}\d)"
"""After ``-p`` may also come a port, a database or a priority."""
_QUOTES = r"""[\\"'\]]+"""

USAGES = [
    Usage(
        rf"""(?:echo|printf) (?:-[ne]{{1,2}} |["']?%s(?:\\n)?["']? )?{_WORD} ?\| ?"""
        rf"(?:(?:sudo )?{_READS_ONE}|{_SAME_COMMAND}(?:{_TAKES_ONE}))",
        ("echo ", "printf "),
        _READER_SIGN,
    ),
    Usage(
        rf"(?<![\w/-])(?:{_READS_ONE}|{_TAKES_ONE}){_SAME_COMMAND}<<< ?{_WORD}",
        ("passwd", "chpasswd", "smbpasswd", "kinit", "sudo ", "--pass", "--with-token", "secret"),
        _READER_SIGN,
    ),
    Usage(
        rf"(?<!\S)-[uU] \S{{1,100}} -[pP] {_LOOKS_CHOSEN}{_WORD}",
        ("-u ",),
        r'-u (?:[^"]|\\")+ -p ',
    ),
    Usage(
        rf"""\bsetx? (?:-x )?"?[\w./:-]{{0,200}}(?i:token|api_?key|password|secret)"? """
        rf"{_LOOKS_CHOSEN}{_WORD}",
        ("set ", "setx "),
        r'setx? (?:-x )?(?:\\")?[a-z0-9_~./:-]*(?:token|key|password|secret)',
    ),
    Usage(rf"\bldap\w{{1,9}} {_SAME_COMMAND}-w {_WORD}", ("ldap",), "ldap[^;|&]*-w "),
    Usage(
        rf"(?:-storepass|-keypass|requirepass) {_LOOKS_CHOSEN}{_WORD}",
        ("-storepass", "-keypass", "requirepass"),
        "(?:store|key|require)pass ",
    ),
    Usage(
        rf"(?i)(?:identified (?:with \w{{1,40}} )?by |password for \S{{1,200}} = ){_LITERAL}",
        ("identified ", "password for "),
        "identified (?:with|by) |password for ",
    ),
    Usage(  # Assignments in Python, TypeScript, Go, PHP and SQL
        rf"""(?i){_NAME}(?:["']\] = |: (?:str|string) = | := |["']? => | = (?:N|crypt\())"""
        r"""["'](?!required)([^\s"']{1,500})["']""",
        _NAMES,
        f"{_NAME}(?:{_QUOTES} =|:| :?=)",
    ),
    Usage(  # What a browser is told to type
        rf"""(?i)password["'\]]{{1,3}}\)\.(?:(?:fill|type|send_?keys)\(|value = ){_LITERAL}""",
        ("password",),
        f"password{_QUOTES}[)][.]",
    ),
    Usage(
        r"""(?i)(?:(?:\bauth ?= ?|\.login|\.auth|basicauth)\(["'][^"'\n]{1,200}["'], ?"""
        rf"|set_?password\(){_LITERAL}",
        ("auth", ".login(", ".auth(", "basicauth(", "set_password(", "setpassword("),
        "(?:auth(?: )?=(?: )?|[.]login|auth|password)[(]",
    ),
    Usage(  # A variable of Kubernetes, and a field in HTML
        rf"""(?i){_NAME}["']?\n {{1,40}}value: ["']?([^\s"'${{]++)""",
        _NAMES,
        rf"{_NAME}(?:{_QUOTES})?\\n",
    ),
    Usage(
        r"""(?i)password["'] [^<>]{0,200}?\bvalue=["']([^"'<>]++)""",
        ('password"', "password'"),
        f"password{_QUOTES} ",
    ),
    Usage(  # Markdown
        r"(?i)password(?::\*\*|\*\*:) `?(?=[^\s\d]{0,40}\d)([^\s`]{6,200})",
        ("password",),
        "password:?[*]",
    ),
]
