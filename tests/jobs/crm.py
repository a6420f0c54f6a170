"""An application with a job in it. Its service and its clock are the test's."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx

import lameduck
from lameduck.http import guarded

BASE = os.environ["CRM"]
CLOCK = Path(os.environ["CLOCK"])


def clock():
    """It runs as far ahead as the test says, in seconds."""
    return datetime.now(UTC) + timedelta(seconds=CLOCK.stat().st_size)


guard = lameduck.Guard(clock=clock)
client = guarded(httpx.Client(base_url=BASE, verify=False), guard)


def post(path, email):
    key = {"Idempotency-Key": lameduck.current_step().idempotency_key}
    return client.post(path, json={"email": email}, headers=key).raise_for_status().json()


@lameduck.tool("crm.v2", effect="idempotent")
def create_person(email):
    return post("/v2/people", email)


@lameduck.tool("crm.v1", effect="idempotent", successor=create_person)
def create_contact(email):
    return post("/v1/contacts", email)


@guard.job
def nightly(run, emails):
    return run.map("contact", create_contact, emails)
