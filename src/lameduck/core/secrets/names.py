"""What the name of an argument, key, header, option or variable says of its value."""

import re
from enum import IntEnum
from functools import lru_cache

from lameduck.core.patterns import regex


class Secrecy(IntEnum):
    NONE = 0
    SECRET = 1
    """Part of what a call means, such as a new password or a card."""
    UNCLEAR = 2
    """Either of the others. A bare ``token`` may be a card, or may sign the caller in."""
    CREDENTIAL = 3
    """Only says who calls, and may be renewed between two attempts at one step."""


_TOKEN = (
    r"(?<!page)(?<!next)(?<!continuation)(?<!cursor)(?<!pagination)(?<!sync)(?<!progress)token$"
)
_VENDORS = (
    "github|gitlab|^gh|slack|^hf|huggingface|npm|pypi|vault|notion|jira|discord|telegram|openai"
    "|anthropic|sendgrid|datadog|aws"
)
_CREDENTIAL = regex(
    rf"(?:(?:access|auth|api|bearer|bot|refresh|session|security|private|^id|{_VENDORS})token"
    rf"|(?:api|access|auth|subscription|functions|{_VENDORS}|stripe)keys?|clientsecret"
    r"|(?:authorization|auth)(?:headers?)?|credentials?|creds|cookies?|bearer|jwt|jwtassertion)$"
)
_SECRET = regex(
    r"password|passwd|passphrase|passcode|secret(?!ar)|(?:private|signing|encryption|license)key"
    r"|connectionstring|cardnumber|mnemonic|seedphrase"
    r"|(?:card|payment|source|device|push|invite|invitation|reset|verification)token$"
    r"|^(?:pwd?|pass|pin|t?otp|psk|cvv|cvc|dsn)$|^sshpass$|^pkey$|userpass$|webhookurl$"
    r"|(?:hmac|ssh|priv|deploy|shared|consumer|integration|write|servicerole)key$"
    r"|(?:auth|authorization|mfa|otp|recovery|backup)codes?$|codeverifier$"
    r"|(?:dbpass|dbpwd|adminpass|adminpwd|smtppass|rootpass|newpass|newpwd)$"
)
_ENDS_AS_PASSWORD = regex(r"(?i)(?<!first)(?<!second)(?<!boarding)[_-](?:pass|pwd|pw)$")
_ENDS_AS_KEY = regex(
    r"^[A-Z\d_]+_KEY$|(?i:^(?:x|mcp)-.*key$|[_-]pat$|(?:master|account|admin|app|service)[_-]?key$)"
)
_EITHER = regex(
    r"(?:access|api|auth|refresh)tokens$|token(?:value|str|string)$|^pat$|csrf$|xsrf$"
    r"|clientkey$|apikey(?:value|str|string|prod|live|test)$|clientassertion$|samlresponse$"
    r"|(?:azure|gemini|cohere|mistral|groq|supabase|pinecone|mailgun|twilio|postmark|algolia)key$"
)
_ORDINARY_KEY = regex(
    r"(?:idempotency|primary|foreign|partition|sort|cache|public|publishable|project|issue|object"
    r"|routing|request|^s)key$"
)


@lru_cache(maxsize=4096)
def secrecy(name: str) -> Secrecy:
    name = name[-200:]
    letters = re.sub("[^a-z]", "", name.lower())
    if _CREDENTIAL.search(letters):
        return Secrecy.CREDENTIAL
    if _SECRET.search(letters) or _ENDS_AS_PASSWORD.search(name):
        return Secrecy.SECRET
    is_key = _ENDS_AS_KEY.search(name) and not _ORDINARY_KEY.search(letters)
    is_unclear = is_key or re.search(_TOKEN, letters) or _EITHER.search(letters)
    is_ordinary = letters.endswith(("clientrequesttoken", "idempotencytoken"))
    return Secrecy.UNCLEAR if is_unclear and not is_ordinary else Secrecy.NONE


_FORMAT_1_CREDENTIAL = regex(
    rf"{_TOKEN}|(?:(?:api|access|auth|subscription)keys?|clientsecret|authorization"
    r"|credentials?|cookies?|bearer|jwt|^auth)$"
)
_FORMAT_1_SECRET = regex(
    r"password|passwd|passphrase|secret(?!ar)|(?:private|signing|encryption|license)key"
    r"|connectionstring|cardnumber|^(?:pwd|pass|pin|otp|cvv|cvc|dsn)$"
)


def secrecy_in_format_1(name: str) -> Secrecy:
    """The rule by which a format 1 store made its digests of calls and callers. Never change it."""
    letters = re.sub("[^a-z]", "", name[-200:].lower())
    if _FORMAT_1_CREDENTIAL.search(letters):
        return Secrecy.CREDENTIAL
    return Secrecy.SECRET if _FORMAT_1_SECRET.search(letters) else Secrecy.NONE
