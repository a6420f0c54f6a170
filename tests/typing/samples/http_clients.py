"""A guarded client keeps its type."""

from datetime import UTC, datetime
from typing import assert_type

import aiohttp
import github
import httpx
import requests
import slack_sdk
import stripe
from google.genai import Client as GenAI

import lameduck
from lameduck.http import Kind, Reading, Rule, guarded, jwt_probe, read_response, url_probe

guard = lameduck.Guard()
assert_type(guarded(httpx.Client(), guard), httpx.Client)
assert_type(guarded(httpx.AsyncClient(), capability="crm"), httpx.AsyncClient)
assert_type(lameduck.http.guarded(requests.Session()), requests.Session)
assert_type(guarded(aiohttp.ClientSession()), aiohttp.ClientSession)
assert_type(guarded(stripe.StripeClient("sk_test")), stripe.StripeClient)
assert_type(guarded(slack_sdk.WebClient()), slack_sdk.WebClient)
assert_type(guarded(github.Github()), github.Github)
assert_type(guarded(GenAI(api_key="key")), GenAI)

ours = Rule("quota_exhausted", "service", statuses=[403], codes=["PLAN_*"])
reading = read_response(403, [], b'{"code": "PLAN_LIMIT"}', now=datetime.now(UTC), rules=[ours])
assert_type(reading, Reading)
assert_type(reading.kind, Kind)

guard.watch("crm.read", jwt_probe(lambda: "token", renews=False, scopes={"contacts:read"}))
guard.watch("search", url_probe("https://search.example.com/quota"), max_age="1m")
