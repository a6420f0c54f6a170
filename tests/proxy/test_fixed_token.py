"""A JWT in `--header` cannot be renewed, so its expiry is a deadline."""

import base64
import json
import time

from tests.proxy.harness import code, words


def expiring_in(seconds):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": int(time.time()) + seconds}).encode())
    return f"eyJhbGciOiJSUzI1NiJ9.{claims.decode().rstrip('=')}.c2ln"


def test_a_plan_must_end_before_the_token_does_until_it_is_replaced(shop, site):
    verdicts = []
    for token in (expiring_in(3600), "an-opaque-token"):
        shop.env["TOKEN"] = token
        window = shop.proxy("--header", "Authorization: Bearer ${TOKEN}", target=[site.url])
        assert words(window.call("look")).startswith("done")
        verdicts.append(code(window.guard("plan", needs={"send": 7}, seconds_per_call=600)))
    assert verdicts == ["HANDOFF_REQUIRED", None]
