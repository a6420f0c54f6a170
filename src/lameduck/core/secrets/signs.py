"""One quick pass over long JSON, which says whether `values.hide` has to read it.

Each secret that `hide` finds leaves a sign, but not each sign is a secret. Whoever adds a name or a
pattern adds its sign here, and tests/privacy/test_search_shortcuts.py compares the two.
"""

import re
from collections.abc import Callable
from functools import cache, lru_cache

from msgspec import json

from lameduck.core.secrets import likely, scripts
from lameduck.core.secrets.names import secrecy

LONG = 1000
MANY = 100
"""The engine is worth loading for a value of more bytes than `LONG`, or after so many values."""
PREFIXES = "shpat_|shpss_|pypi-AgE|xapp-|ntn_|gsk_|lin_api_|ATATT|dop_v1_|pplx-|sbp_|tvly-|GOCSPX-"
"""Of access tokens that go on for 16 characters or more."""
KEY = r'[{,](?="((?:[^"\\]++|\\.)*+)":)'

# Signs are sought in lower case, with "~" for each byte of a character outside ASCII.
_SIMPLIFIED = bytes(range(128)).lower() + b"~" * 128
_BECOME_ASCII = {"İ".encode(): b"i", "\N{KELVIN SIGN}".encode(): b"k"}
_WORD = "[a-z0-9_~-]"
_ESCAPE = r"\\[a-z]|\\u00.."
_START = f"(?:[^a-z]|{_ESCAPE})"
_TOKEN_START = likely.TOKEN_START
_SPACE = '(?: |",")'
"""Also what stands between the words of a command."""
_UNSPACED = r'(?:[^ "]|\\")'
_CASED = rb"A(?<![\w-]{6}A)(?:KIA|Iza)"
"""In lower case, these two stand in a few megabytes of base64 by chance."""


def _secret_name(filler: str, rest: str) -> str:
    """A name is known by its letters alone, so ``filler`` may stand between them."""

    def any_of(words: str) -> str:
        return "(?:" + "|".join(filler.join(word) for word in words.split()) + ")"

    ending = any_of(
        "token auth authorization authheader authheaders authorizationheader authorizationheaders "
        "credential credentials creds cookie cookies bearer jwt jwtassertion sshpass userpass "
        "authcode authorizationcode mfacode otpcode recoverycode backupcode codeverifier csrf xsrf "
        "authcodes authorizationcodes mfacodes otpcodes recoverycodes backupcodes accesstokens "
        "apitokens authtokens refreshtokens tokenvalue tokenstr tokenstring clientassertion "
        "samlresponse apikeyvalue apikeystr apikeystring apikeyprod apikeylive apikeytest "
        "webhookurl dbpass dbpwd adminpass adminpwd smtppass rootpass newpass newpwd"
    )
    anywhere = any_of(
        "password passwd passphrase passcode secret connectionstring cardnumber mnemonic "
        "seedphrase privatekey signingkey encryptionkey licensekey"
    )
    keys, alone = any_of("key keys"), any_of("pwd pw pass pin otp totp psk cvv cvc dsn pat")
    return f"(?:{ending}|{anywhere}{rest}*|{rest}{keys}|{_START}{alone}){filler}"


def _signs(*, keys: bool) -> list[str]:
    name = _secret_name(filler="[0-9_~-]*", rest=_WORD)
    key = _secret_name(filler='[^a-z"]*', rest='[^"]')
    in_keys = [f'{key}":', r'\\.[^"]*":']
    in_any_case = f"{_TOKEN_START}(?:akia|aiza){_WORD}{{16}}"
    return [
        *([*in_keys, in_any_case, likely.SIGN_UNDER_A_KEY] if keys else []),
        likely.SIGN,
        # A name before a separator, as a whole string, or as an option
        rf"""{name}(?:[\\"']*(?:[ ~]*|{_ESCAPE})=|(?:\\+"?|\\*')?[:>]|\\*["'][,}}])""",
        f"-(?:-{_WORD}*)?{name} ",
        # Signed URLs, and URLs that sign in
        r"""(?:key|sig|signature)=(?:\\"|')?[a-z0-9_~+/-]{16}""",
        "[?&](?:key|sig|(?:x-amz-|x-goog-)?signature)=",
        r'://(?:[^/ "]|\\")*@|@tcp[(]|jdbc:oracle:',
        f"[?&](?:code|appid)={_WORD}{{16}}|(?:token|key|secret|password)%3d",
        "hooks.slack.com/services/|/api/webhooks/|/bot[0-9~]+:|/webhookb2/",
        '"httponly":|"securestring"',
        # Keys and tokens that are known by their shape
        f"private{_SPACE}key(?:{_SPACE}block)?-",
        f"(?:bearer|basic){_SPACE}{_UNSPACED}*[0-9=_.~-][a-z0-9_~]",
        f"{_TOKEN_START}(?:sk[-_]|rk_|gh[pousr]_|xox[a-z]-|github_pat_|glpat-|whsec_){_WORD}{{12}}",
        f"{_TOKEN_START}(?:hf_|npm_){_WORD}{{30}}",
        f"{_TOKEN_START}(?:(?:ya29|sg)[.][a-z0-9_~.-]{{16}}|eyj{_WORD}+[.])",
        f"{_TOKEN_START}(?:{PREFIXES.lower()}){_WORD}{{16}}",
        # Passwords in commands, in sentences and in SQL
        f"(?:(?:password|passcode|key|token|secret){_SPACE}is:?|api{_SPACE}key:|password)"
        f"{_SPACE}{_UNSPACED}*[0-9~]",
        f"configure{_SPACE}set{_SPACE}",
        f'(?:[ "~]|{_ESCAPE})(?:-u{_SPACE}?|--user(?:{_SPACE}|=)){_UNSPACED}*:',
        f'(?: |",")-b{_SPACE}?{_UNSPACED}*=',
        '(?:mysql|mariadb|sshpass|login|mongo|redis-cli)[^;|&]*[ "]-[pa]',
        f"(?:password|identified{_SPACE}by){_SPACE}'",
        *(usage.sign.replace(" ", _SPACE) for usage in scripts.USAGES),
        # A field that is described as a password's
        r'"(?:element|label|selector|name|field|key)":"(?:[^"\\]|\\.)*password',
    ]


@cache
def engine(*, keys: bool) -> Callable[[str], bool]:
    """`re` would try each sign at each place. Rust's engine, which this has, reads a byte once."""
    from jsonschema_rs import RegexOptions, validator_for

    schema = {"pattern": "|".join(_signs(keys=keys))}
    # Base64 and UUIDs lead to more states than its usual cache holds, which is 100 times slower.
    options = RegexOptions(dfa_size_limit=32 * 2**20)
    return validator_for(schema, pattern_options=options).is_valid


def has_sign(body: bytes) -> bool:
    """``body`` is JSON as msgspec writes it."""
    simple = body
    for letter, plain in _BECOME_ASCII.items():
        if letter[:1] in simple:
            simple = simple.replace(letter, plain)
    text = simple.translate(_SIMPLIFIED).decode()
    if not engine(keys=True)(text):
        return False
    if engine(keys=False)(text) or re.search(_CASED, body):
        return True
    # Each of many records may have a key that only looks like a secret's, such as sort_key.
    names = {*re.findall(KEY, whole := body.decode())}
    return any(map(is_suspect, names)) or likely.is_under_a_key(whole, names)


def is_clear(value: object) -> bool:
    try:
        return not has_sign(json.encode(value))
    except (TypeError, ValueError):  # Half of a surrogate pair, for one.
        return False


@lru_cache(maxsize=4096)
def is_suspect(name: str) -> bool:
    """Of a name as it stands in JSON, where an escape would change its letters."""
    return "\\" in name or bool(secrecy(name))
