"""A 401 that only asks the client to sign in, which its auth handler then does."""

from lameduck.core.responses.headers import Pairs, challenge, gather

_IN_SEVERAL_TURNS = ("ntlm ", "negotiate ")


def is_a_challenge(status: int, pairs: Pairs, signed_in: bool) -> bool:
    if status != 401:
        return False
    headers = gather(pairs, everything=True)
    offers = [value.lower() for value in headers.get("www-authenticate", ())]
    goes_on = any(offer.startswith(_IN_SEVERAL_TURNS) for offer in offers)
    stale_nonce = challenge(headers).get("stale", "").lower() == "true"
    return bool(offers) and (not signed_in or goes_on or stale_nonce)
